"""Tasks answered from one vector for the whole input: a class, a number or a choice."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from budgetlm.evaluation.finetune.adapter import TaskAdapter, as_sequence, linear
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.examples import Example


def _first(states: Tensor, attention_mask: Tensor) -> Tensor:
    return states[:, 0]


def _mean(states: Tensor, attention_mask: Tensor) -> Tensor:
    return states.masked_fill(~attention_mask[..., None], 0).sum(1) / attention_mask.sum(
        1, keepdim=True
    )


class PooledHead(nn.Module):
    """BERT's pooler and classifier."""

    def __init__(self, width: int, outputs: int, settings: Settings) -> None:
        super().__init__()
        self.pool = {"first": _first, "mean": _mean}[settings.pooling]
        self.dense = linear(width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.out = linear(width, outputs)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        return self.out(self.dropout(self.dense(self.pool(states, attention_mask)).tanh()))


class ClassesAdapter(TaskAdapter):
    def __init__(self, tokenizer: Tokenizer, max_length: int, outputs: int) -> None:
        super().__init__(tokenizer, max_length)
        self.outputs = outputs

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        encodings = self.tokenise([example.texts for example in examples], truncate=True)
        return [
            Item(index, (as_sequence(encoding),), self.target(examples[index].label or 0))
            for index, encoding in enumerate(encodings)
        ]

    def target(self, label: Any) -> np.ndarray:
        return np.array(label, dtype=np.int64)

    def head(self, width: int, settings: Settings) -> nn.Module:
        return PooledHead(width, self.outputs, settings)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(outputs.view(len(batch.targets), -1), batch.targets)

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return outputs.view(len(batch.targets), -1).softmax(1).tolist()

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        return np.argmax(readings, axis=1).tolist()


class ChoiceAdapter(ClassesAdapter):
    """The first text is read beside each of the others, and the best pair wins."""

    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        super().__init__(tokenizer, max_length, outputs=1)

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        pairs = [(e.texts[0], choice) for e in examples for choice in e.texts[1:]]
        rows = map(as_sequence, self.tokenise(pairs, truncate=True))
        return [
            Item(index, tuple(next(rows) for _ in e.texts[1:]), self.target(e.label or 0))
            for index, e in enumerate(examples)
        ]


class NumberAdapter(ClassesAdapter):
    """Regression. The model learns `(label - centre) / scale`."""

    def __init__(
        self, tokenizer: Tokenizer, max_length: int, centre: float = 0.0, scale: float = 1.0
    ) -> None:
        super().__init__(tokenizer, max_length, outputs=1)
        self.centre, self.scale = centre, scale

    def target(self, label: Any) -> np.ndarray:
        return np.array((label - self.centre) / self.scale, dtype=np.float32)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return F.mse_loss(outputs[:, 0], batch.targets)

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return outputs[:, 0].tolist()

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        return [self.centre + self.scale * reading for reading in readings]
