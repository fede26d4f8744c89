"""Which shape wins on one measure under one budget, and where time and tokens disagree."""

from collections.abc import Sequence
from itertools import combinations

from budgetlm.analysis import Verdict
from budgetlm.analysis.measures import difference_on, rank_rows, sort_key
from budgetlm.analysis.trends import pareto_front
from budgetlm.spec import Spec
from budgetlm.studies.rows import StudyRow


class Ranking(Spec):
    """The order of the recipes on one measure under one budget."""

    budget: str
    measure: str
    order: list[str]
    """The recipes, with the best mean first."""
    ranks: list[int | None]
    """Their ranks: equal where recipes cannot be told apart, and None for one seed."""
    just_deep_enough: str | None
    """The shallowest recipe that is not measurably worse than the best. It needs two seeds."""
    front: list[str]
    """The recipes that no other beats in both this measure and latency, quickest first."""


class Swap(Spec):
    """Two recipes whose means change places. Each verdict is on `a` against `b`."""

    measure: str
    time: str
    """The budget of time."""
    tokens: str
    """The budget of tokens."""
    a: str
    """The recipe that is ahead at matched time."""
    b: str
    at_time: Verdict
    at_tokens: Verdict


def ranking(rows: Sequence[StudyRow], measure: str) -> Ranking:
    """Rank rows that share a budget and all have the measure."""
    ranked = rank_rows(rows, measure, lambda row: row.measures[measure])
    order, (best, best_rank) = [row for row, _ in ranked], ranked[0]
    enough = [
        row
        for row, rank in ranked
        if rank and best_rank and _verdict(row, best, measure) != "worse"
    ]
    front = pareto_front([(row.latency_ms, _sort_key(row, measure)) for row in order])
    return Ranking(
        budget=rows[0].budget,
        measure=measure,
        order=[row.recipe for row in order],
        ranks=[rank for _, rank in ranked],
        just_deep_enough=min(enough, key=lambda row: row.depth).recipe if enough else None,
        front=[order[index].recipe for index in front],
    )


def swaps(timed: Sequence[StudyRow], by_tokens: Sequence[StudyRow], measure: str) -> list[Swap]:
    """Find the pairs whose order under a budget of time is reversed under one of tokens."""
    other = {row.recipe: row for row in by_tokens}
    order = sorted((r for r in timed if r.recipe in other), key=lambda r: _sort_key(r, measure))
    return [
        Swap(
            measure=measure,
            time=a.budget,
            tokens=other[a.recipe].budget,
            a=a.recipe,
            b=b.recipe,
            at_time=_verdict(a, b, measure),
            at_tokens=_verdict(other[a.recipe], other[b.recipe], measure),
        )
        for a, b in combinations(order, 2)
        if _sort_key(a, measure) < _sort_key(b, measure)
        and _sort_key(other[a.recipe], measure) > _sort_key(other[b.recipe], measure)
    ]


def _sort_key(row: StudyRow, measure: str) -> float:
    return sort_key(row.measures[measure], measure)


def _verdict(a: StudyRow, b: StudyRow, measure: str) -> Verdict:
    return difference_on(measure, a.measures[measure], b.measures[measure]).verdict
