"""Find what the spellings of a vocabulary's tokens have in common."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

GRAM_LENGTHS = 3, 4
SHAPE_WEIGHT = 0.5
FEWEST_SHARERS = {"word": 2, "shape": 2, "gram": 4}
"""A feature is shared if at least this many tokens have it."""

Features = dict[tuple[str, str], float]
"""A token's weight for each (kind, text)."""


class SparseRows(NamedTuple):
    """A sparse matrix, as `embedding_bag` reads it."""

    columns: Tensor
    starts: Tensor
    weights: Tensor
    width: int

    def times(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.weights
        )

    def transposed(self) -> "SparseRows":
        counts = self.starts.diff(append=self.starts.new_tensor([len(self.columns)]))
        rows, order = torch.repeat_interleave(counts), self.columns.argsort(stable=True)
        sizes = self.columns.bincount(minlength=self.width)
        return SparseRows(rows[order], sizes.cumsum(0) - sizes, self.weights[order], len(counts))

    def to(self, device: torch.device) -> "SparseRows":
        columns, starts, weights = (tensor.to(device) for tensor in self[:3])
        return SparseRows(columns, starts, weights, self.width)


def token_features(tokenizer: Tokenizer, vocab_size: int) -> list[Features]:
    """List each id's features: its lower-cased word, that word's n-grams, and its shape."""
    texts = tokenizer.decode_batch([[i] for i in range(vocab_size)], skip_special_tokens=True)
    return [_features(text, number) for number, text in enumerate(texts)]


def shared_features(tokens: list[Features]) -> SparseRows:
    """Build a (tokens, features) matrix of the features that enough tokens have."""
    sharers = Counter(name for features in tokens for name in features)
    return _matrix(
        [
            {name: w for name, w in features.items() if sharers[name] >= FEWEST_SHARERS[name[0]]}
            for features in tokens
        ]
    )


def spelling_keys(tokens: list[Features], width: int) -> Tensor:
    """Return a unit vector for each token: equal for case variants, near for similar words."""
    grams = ({name: w for name, w in each.items() if name[0] == "gram"} for each in tokens)
    matrix = _matrix([own or whole for own, whole in zip(grams, tokens, strict=True)])
    directions = np.random.default_rng(0).standard_normal((matrix.width, width), dtype=np.float32)
    return F.normalize(matrix.times(torch.from_numpy(directions)), dim=1)


def _features(text: str, number: int) -> Features:
    word = text.strip()
    if not word or "\ufffd" in word:  # special, blank, or only some of a character's bytes
        return {("word", f" {number}"): 1.0}
    marked = f"<{word.casefold()}>"
    grams = dict.fromkeys(
        marked[i : i + n] for n in GRAM_LENGTHS for i in range(len(marked) - n + 1)
    )
    case = "upper" if word[1:].isupper() else "title" if word[0].isupper() else "lower"
    letters = "digits" if word[0].isdigit() else case if word[0].isalpha() else "signs"
    place = "starts a word" if text[0].isspace() else "goes on"
    whole: Features = {("word", marked): 1.0, ("shape", f"{letters}, {place}"): SHAPE_WEIGHT}
    return whole | {("gram", gram): len(grams) ** -0.5 for gram in grams}


def _matrix(rows: list[Features]) -> SparseRows:
    numbers: dict[tuple[str, str], int] = {}
    columns = [numbers.setdefault(name, len(numbers)) for row in rows for name in row]
    sizes = torch.tensor([len(row) for row in rows])
    weights = torch.tensor([weight for row in rows for weight in row.values()])
    return SparseRows(
        torch.tensor(columns, dtype=torch.int64), sizes.cumsum(0) - sizes, weights, len(numbers)
    )
