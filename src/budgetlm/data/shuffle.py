"""A shuffle that needs no table of rows and no state."""

from math import isqrt

import numpy as np

# Runs resume on this order, so it is plain integer arithmetic and not numpy's generators, whose
# streams may change between releases. The constants are those of SplitMix64.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_HALF = np.uint64(32)
_ROUNDS = 6


def shuffled(positions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The row at each position of a stream that visits all `count` rows once in every pass.

    Each pass has its own order: a keyed Feistel network permutes a grid of just over `count`
    cells, and a result beyond `count` is permuted again (Black and Rogaway's cycle walking).
    """
    if count < 1:
        raise ValueError("there are no rows to shuffle")
    passes, rows = np.divmod(np.ravel(positions).astype(np.uint64), np.uint64(count))
    keys = _mix(passes * _STEP + np.uint64((seed + 1) * int(_SECOND) % 2**64))
    side = np.uint64(isqrt(count - 1) + 1)
    rows = _permute(rows, keys, side)
    while (beyond := np.flatnonzero(rows >= count)).size:
        rows[beyond] = _permute(rows[beyond], keys[beyond], side)
    return rows.astype(np.int64).reshape(np.shape(positions))


def _mix(values: np.ndarray) -> np.ndarray:
    values = values * _FIRST
    return (values ^ (values >> _HALF)) * _SECOND


def _permute(rows: np.ndarray, keys: np.ndarray, side: np.uint64) -> np.ndarray:
    left, right = np.divmod(rows, side)
    for _ in range(_ROUNDS):
        keys = keys + _STEP
        left, right = right, (left + (_mix(right ^ keys) >> _HALF)) % side
    return left * side + right
