"""What every format provides, and the tokenising that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer
from torch import Tensor, nn

from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.examples import Example

_TEXTS_AT_ONCE = 2048
# The tokenizer reads a whole text before it truncates, so a book in one cell is cut first.
_MOST_CHARS_PER_TOKEN = 32
# A logit that loses every softmax.
NEVER = -1e9


class TaskAdapter(ABC):
    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> list[Item]: ...

    @abstractmethod
    def head(self, width: int, settings: Settings) -> nn.Module:
        """A module from the encoder's states and the padding mask to this format's outputs."""

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Batch) -> Tensor: ...

    @abstractmethod
    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        """What to keep of each item's outputs."""

    @abstractmethod
    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        """One prediction for each example, in the form of its label."""

    def tokenise(self, inputs: Sequence[tuple[str, ...]], truncate: bool) -> Iterator[Encoding]:
        """Truncating takes tokens from the end of the longer text of a pair."""
        reach = self.max_length * _MOST_CHARS_PER_TOKEN
        if truncate:
            self.tokenizer.enable_truncation(self.max_length, strategy="longest_first")
        else:
            self.tokenizer.no_truncation()
        for start in range(0, len(inputs), _TEXTS_AT_ONCE):
            chunk = inputs[start : start + _TEXTS_AT_ONCE]
            if truncate:
                chunk = [tuple(text[:reach] for text in texts) for texts in chunk]
            yield from self.tokenizer.encode_batch([t if len(t) > 1 else t[0] for t in chunk])


def as_sequence(encoding: Encoding) -> np.ndarray:
    return np.array([encoding.ids, encoding.type_ids], dtype=np.int32)


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts as BERT's heads do."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer
