"""What the kinds share that answer from one vector for the whole input."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from torch import Tensor, nn

from budgetlm.errors import UserError
from budgetlm.evaluation.finetune.adapter import (
    MOST_CHARS_PER_TOKEN,
    TaskAdapter,
    as_sequence,
    linear,
)
from budgetlm.evaluation.finetune.batches import Item
from budgetlm.evaluation.finetune.windows import MOST_LENGTHS, windows_on
from budgetlm.evaluation.models.base import Backbone
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task


def _first(states: Tensor, attention_mask: Tensor) -> Tensor:
    return states[:, 0]


def _mean(states: Tensor, attention_mask: Tensor) -> Tensor:
    sums = states.masked_fill(~attention_mask[..., None], 0).sum(1)
    return sums / attention_mask.sum(1, keepdim=True)


class PooledHead(nn.Module):
    """BERT's pooler and classifier."""

    def __init__(
        self, width: int, outputs: int, settings: Settings, inner: int | None = None
    ) -> None:
        super().__init__()
        self.pool = {"first": _first, "mean": _mean}[settings.pooling]
        self.dense = linear(width, inner or width)
        self.dropout = nn.Dropout(settings.dropout)
        self.out = linear(inner or width, outputs)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        return self.out(self.dropout(self.dense(self.pool(states, attention_mask)).tanh()))


class PooledAdapter(TaskAdapter):
    """Gives an example to a `PooledHead`. Each window on a long one has the whole text's label."""

    @property
    def outputs(self) -> int:
        """The number of outputs for each sequence."""
        return 1

    def target(self, label: Any) -> np.ndarray:
        return np.array(label, dtype=np.int64)

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        second = ("",) if self.always_pairs else ()
        inputs = [(*example.texts, *second)[:2] for example in examples]
        length = self.max_length * (MOST_LENGTHS if self.windows else 1)
        items = []
        for index, encoding in enumerate(self.tokenise(inputs, length)):
            sequence, target = as_sequence(encoding), self.target(examples[index].label or 0)
            cut = max(map(len, inputs[index])) > length * MOST_CHARS_PER_TOKEN
            cut = cut or (len(encoding) == length and self._is_longer(inputs[index], length))
            windows, loses = windows_on(encoding, self.max_length)
            items += [
                Item(index, (sequence[:, w.tokens],), target, cut=cut or loses) for w in windows
            ]
        return items

    def _is_longer(self, texts: tuple[str, ...], length: int) -> bool:
        self.tokenizer.no_truncation()
        is_longer = len(self.tokenizer.encode(texts[0], texts[1] if texts[1:] else None)) > length
        self.tokenizer.enable_truncation(length, strategy="longest_first")
        return is_longer

    def is_cut(self, item: Item) -> bool:
        return item.cut

    def join(self, readings: np.ndarray) -> Any:
        """Make one reading of those of a text's windows."""
        return readings.mean(0).tolist()

    def by_example(self, items: Sequence[Item], readings: Sequence[Any]) -> list[Any]:
        """Return one reading for each example."""
        groups = groupby(zip(items, readings, strict=True), lambda pair: pair[0].example)
        found = ([reading for _, reading in group] for _, group in groups)
        return [each[0] if len(each) == 1 else self.join(np.array(each)) for each in found]

    def head(self, backbone: Backbone, settings: Settings) -> nn.Module:
        inner = None if backbone.keeps_head_width else settings.head_width
        head = PooledHead(backbone.width, self.outputs, settings, inner)
        if settings.pooling == "first":
            backbone.keep_first_only()
            if (pooler := backbone.pooler()) is not None:
                head.dense.load_state_dict(pooler.state_dict())
        return head


def require_outputs(model: Any, task: Task, count: int) -> None:
    """Refuse a transformers sequence classifier that does not have `count` outputs."""
    if model.config.num_labels != count:
        raise UserError(
            f"The model has {model.config.num_labels} outputs and {task.name} needs {count}. "
            "Name the task that it was fine-tuned on."
        )
