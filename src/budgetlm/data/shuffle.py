"""Shuffle sequences without a table of them and without state."""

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
    """Return the index at each position of a stream that visits all `count` once in every pass.

    Each pass has its own order: a keyed Feistel network permutes a grid of just over `count`
    cells, and a result beyond `count` is permuted again (Black and Rogaway's cycle walking).
    """
    if count < 1:
        raise ValueError("there are no sequences to shuffle")
    passes, indices = np.divmod(np.ravel(positions).astype(np.uint64), np.uint64(count))
    keys = _mix(passes * _STEP + np.uint64((seed + 1) * int(_SECOND) % 2**64))
    side = np.uint64(isqrt(count - 1) + 1)
    indices = _permute(indices, keys, side)
    while (beyond := np.flatnonzero(indices >= count)).size:
        indices[beyond] = _permute(indices[beyond], keys[beyond], side)
    return indices.astype(np.int64).reshape(np.shape(positions))


def _mix(values: np.ndarray) -> np.ndarray:
    values = values * _FIRST
    return (values ^ (values >> _HALF)) * _SECOND


def _permute(indices: np.ndarray, keys: np.ndarray, side: np.uint64) -> np.ndarray:
    left, right = np.divmod(indices, side)
    for _ in range(_ROUNDS):
        keys = keys + _STEP
        left, right = right, (left + (_mix(right ^ keys) >> _HALF)) % side
    return left * side + right
