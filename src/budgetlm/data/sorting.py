"""Cramming's ordering (arXiv:2212.14034): rows of common tokens come first.

The tokens stay where they are. A table of row numbers, built by a counting sort in level memory,
says in which order to read them.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from budgetlm.data.shards import Tokens
from budgetlm.data.shuffle import shuffled
from budgetlm.io.files import replacing

ROW_DTYPE = "<i8"
BANDS = 100
_STEPS_PER_BIT = 1024
_SCORES = 64 * _STEPS_PER_BIT
_BLOCK_TOKENS = 1 << 22


def write_sorted_rows(path: Path, tokens: Tokens, counts: np.ndarray, length: int) -> None:
    """Store the numbers of the rows by falling mean log frequency of their tokens."""
    sizes = np.zeros(_SCORES, np.int64)
    for _, scores in _scores(tokens, counts, length):
        sizes += np.bincount(scores, minlength=_SCORES)
    free = np.cumsum(sizes) - sizes
    with replacing(path) as partial:
        table = np.memmap(partial, ROW_DTYPE, "w+", shape=len(tokens) // length)
        for first, scores in _scores(tokens, counts, length):
            rows = np.argsort(scores, kind="stable")
            ranked = scores[rows]
            among_equals = np.arange(len(rows)) - np.searchsorted(ranked, ranked)
            table[free[ranked] + among_equals] = first + rows
            free += np.bincount(scores, minlength=_SCORES)
        table.flush()
        del table


def _scores(tokens: Tokens, counts: np.ndarray, length: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each block's first row, and its rows' mean surprise in whole steps: ties are exact."""
    surprise = np.log2(counts.sum() / np.maximum(counts, 1))
    steps = np.rint(surprise * _STEPS_PER_BIT).astype(np.uint16)
    rows, block = len(tokens) // length, max(1, _BLOCK_TOKENS // length)
    for first in range(0, rows, block):
        ids = tokens.span(first * length, min(first + block, rows) * length)
        yield first, steps[ids].reshape(-1, length).sum(axis=1, dtype=np.int64) // length


def banded(positions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Places in the table: its hundredths in turn, each shuffled, so that seeds still differ."""
    passes, places = np.divmod(np.asarray(positions, np.int64), count)
    width = -(-count // BANDS)
    bands, within = np.divmod(places, width)
    for band in np.unique(bands).tolist():
        here, size = bands == band, min(width, count - band * width)
        moved = shuffled(passes[here] * size + within[here], size, seed * BANDS + band)
        places[here] = band * width + moved
    return places
