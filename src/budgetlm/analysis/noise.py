"""Detect runs whose machine was much slower or faster than those of the runs beside them."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import TypeVar

SLOW, FAST = 0.8, 1.25
"""A guess at "much": a fifth of the budget, which is more than most recipe changes are worth."""

KeyT = TypeVar("KeyT")


def machine_speeds(calibrations: Iterable[tuple[KeyT, str, float]]) -> dict[KeyT, float]:
    """Return each run's speed relative to the median, from (run, precision, FLOP/s) triples.

    A calibration is a matrix product at the run's precision, so only equal precisions compare.
    """
    by_precision: dict[str, dict[KeyT, float]] = defaultdict(dict)
    for run, precision, flops_per_s in calibrations:
        by_precision[precision][run] = flops_per_s
    speeds: dict[KeyT, float] = {}
    for peers in by_precision.values():
        rates = list(peers.values())
        # The median of two lies between them and would hide half of the gap.
        typical = rates[::-1] if len(rates) == 2 else [median(rates)] * len(rates)
        speeds |= {run: peers[run] / usual for run, usual in zip(peers, typical, strict=True)}
    return speeds


def is_unusual(speed: float) -> bool:
    """Say whether a relative speed is far enough from 1 to distort a timed comparison."""
    return not SLOW <= speed <= FAST
