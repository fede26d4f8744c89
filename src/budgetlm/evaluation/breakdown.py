"""Scores by class and the confusion matrix, from counts of right and given answers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from budgetlm.evaluation.results import ClassScore

NONE = ""
"""Stands opposite an answer that was missed or made up. No class has this name."""


@dataclass(frozen=True)
class Tally:
    """How often each right answer (first) met each given one (second)."""

    pairs: Counter[tuple[Any, Any]]
    confuses: bool
    """Whether one class can be taken for another, so that a confusion matrix has a meaning."""

    @cached_property
    def by_class(self) -> dict[Any, tuple[int, int, int]]:
        """For each class that occurs: how often it was given rightly, given, and right."""
        given, right = Counter[Any](), Counter[Any]()
        for (reference, prediction), count in self.pairs.items():
            right[reference] += count
            given[prediction] += count
        names = sorted((right.keys() | given.keys()) - {NONE})
        return {name: (self.pairs[name, name], given[name], right[name]) for name in names}

    @property
    def totals(self) -> tuple[int, ...]:
        return tuple(map(sum, zip((0, 0, 0), *self.by_class.values(), strict=True)))

    def class_scores(self) -> dict[str, ClassScore]:
        return {
            name: ClassScore(
                precision=100 * _share(hits, given),
                recall=100 * _share(hits, right),
                f1=100 * _f1(hits, given, right),
                count=right,
            )
            for name, (hits, given, right) in self.by_class.items()
        }

    def confusion(self) -> dict[str, dict[str, int]]:
        matrix: dict[str, dict[str, int]] = {}
        for (reference, prediction), count in sorted(self.pairs.items()) if self.confuses else ():
            matrix.setdefault(reference, {})[prediction] = count
        return matrix


def tally_classes(predictions: Iterable[Any], references: Iterable[Any]) -> Tally:
    return Tally(Counter(zip(references, predictions, strict=True)), confuses=True)


def tally_sets(predictions: Sequence[Iterable[Any]], references: Sequence[Iterable[Any]]) -> Tally:
    pairs = Counter[tuple[Any, Any]]()
    for found, right in zip(map(set, predictions), map(set, references), strict=True):
        pairs.update((n if n in right else NONE, n if n in found else NONE) for n in found | right)
    return Tally(pairs, confuses=False)


def precision(tally: Tally) -> float:
    return _share(*tally.totals[:2])


def recall(tally: Tally) -> float:
    return _share(*tally.totals[::2])


def micro_f1(tally: Tally) -> float:
    return _f1(*tally.totals)


def macro_f1(tally: Tally) -> float:
    return fmean([_f1(*counts) for counts in tally.by_class.values()] or [0.0])


def _f1(hits: int, given: int, right: int) -> float:
    return _share(2 * hits, given + right)


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
