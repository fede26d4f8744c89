"""Which shape wins on one measure under one budget, and where time and tokens disagree."""

from collections.abc import Sequence
from itertools import combinations

from budgetlm.analysis import Verdict, difference, shared_ranks
from budgetlm.analysis.trends import pareto_front
from budgetlm.spec import Spec
from budgetlm.studies.rows import LOSS, StudyRow


class Ranking(Spec):
    budget: str
    measure: str
    order: list[str]
    """Best mean first."""
    ranks: list[int | None]
    """Equal where recipes cannot be told apart, and None for one seed."""
    just_deep_enough: str | None
    """The shallowest recipe that is not measurably worse than the best. It needs two seeds."""
    front: list[str]
    """Those that no other beats in both this measure and latency, quickest first."""


class Swap(Spec):
    """Two recipes whose means change places. Each verdict is on `a` against `b`."""

    measure: str
    time: str
    tokens: str
    a: str
    """The one ahead at matched time."""
    b: str
    at_time: Verdict
    at_tokens: Verdict


def rank(rows: Sequence[StudyRow], measure: str) -> Ranking:
    """`rows` share a budget, and all have the measure."""
    order = sorted(rows, key=lambda row: _badness(row, measure))
    estimates = [row.measures[measure] for row in order]
    enough = [
        row
        for row, own in zip(order, estimates, strict=True)
        if min(own.seeds, estimates[0].seeds) > 1 and _verdict(row, order[0], measure) != "worse"
    ]
    front = pareto_front([(row.latency_ms, _badness(row, measure)) for row in order])
    return Ranking(
        budget=rows[0].budget,
        measure=measure,
        order=[row.recipe for row in order],
        ranks=shared_ranks(estimates, higher_is_better=measure != LOSS),
        just_deep_enough=min(enough, key=lambda row: row.depth).recipe if enough else None,
        front=[order[index].recipe for index in front],
    )


def swaps(timed: Sequence[StudyRow], counted: Sequence[StudyRow], measure: str) -> list[Swap]:
    other = {row.recipe: row for row in counted}
    order = sorted((r for r in timed if r.recipe in other), key=lambda r: _badness(r, measure))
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
        if _badness(a, measure) < _badness(b, measure)
        and _badness(other[a.recipe], measure) > _badness(other[b.recipe], measure)
    ]


def _badness(row: StudyRow, measure: str) -> float:
    return row.measures[measure].mean * (1 if measure == LOSS else -1)


def _verdict(a: StudyRow, b: StudyRow, measure: str) -> Verdict:
    pair = a.measures[measure], b.measures[measure]
    return difference(*pair, higher_is_better=measure != LOSS).verdict
