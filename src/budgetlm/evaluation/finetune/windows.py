"""Overlapping windows on an input that is longer than a model reads."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding

OVERLAP = 0.25
MOST_LENGTHS = 32
"""A classifier reads a text up to so many times the length of a window."""


class Window(NamedTuple):
    tokens: np.ndarray
    """The indexes of the encoding's tokens that it holds, with the special ones."""
    own: np.ndarray
    """For each of them, whether it is of the text and nearer to the middle here than elsewhere."""


def windows_on(encoding: Encoding, length: int) -> tuple[list[Window], bool]:
    """Cover an encoding with windows of at most `length`, and say whether any of it is left out.

    Of a pair, the longer text is covered. The other is in every window, cut to half of one.
    """
    texts = np.array([-1 if number is None else number for number in encoding.sequence_ids], int)
    if len(texts) <= length:
        return [Window(np.arange(len(texts)), texts >= 0)], False
    special = np.flatnonzero(texts < 0)
    other, covered = sorted((np.flatnonzero(texts == number) for number in (0, 1)), key=len)
    kept = other[: (length - len(special)) // 2]
    room = min(length - len(special) - len(kept), len(covered))
    last = len(covered) - room
    starts = [*range(0, last, room - int(OVERLAP * room)), last]
    middles = [(one + room + later) // 2 for one, later in pairwise(starts)]
    windows = []
    for start, first, stop in zip(starts, [0, *middles], [*middles, len(covered)], strict=True):
        tokens = np.sort(np.concatenate([special, kept, covered[start : start + room]]))
        windows.append(Window(tokens, np.isin(tokens, covered[first:stop])))
    return windows, len(kept) < len(other)
