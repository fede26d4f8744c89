"""Tuning in a sweep: each recipe's search under each budget, and what it found."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

from budgetlm.analysis.measures import LOSS
from budgetlm.clock import Budget
from budgetlm.errors import UserError
from budgetlm.recipe.files import Table, dotted
from budgetlm.recipe.sizing import Sized
from budgetlm.spec import Spec
from budgetlm.studies.definition import Tuning
from budgetlm.studies.outcomes import read_trial
from budgetlm.studies.rows import basis_of, measures_of
from budgetlm.studies.search import best_of, first_values, next_value
from budgetlm.studies.sweep_plan import Search, SweepPlan, with_key, words

Sizer = Callable[[Table, Budget], Sized]
"""Size a recipe for a budget, or raise a UserError if it cannot be trained."""


class TunedValue(Spec):
    """One value that a recipe has tried."""

    value: int | float
    mean: float | None
    """The measure's mean over the tuning seeds, or None if a run diverged."""


class Tuned(Spec):
    """The tuning of one recipe under one budget. Its figures are not on the reported data."""

    recipe: str
    budget: str
    key: str
    measure: str
    """`val_loss`, or the suite whose average was tuned."""
    loss_basis: str | None
    """What these losses measure. None for a score."""
    trials: list[TunedValue]
    """The values whose runs have ended, in the order tried."""
    best: int | float | None
    """The value that the reported runs use. None until the search has ended."""
    edge: Literal["lowest", "highest"] | None
    """Set if the best is the lowest or highest value tried, so that a better one may lie beyond."""


def advance(folder: Path, plan: SweepPlan, size: Sizer) -> SweepPlan:
    """Open the searches that the plan lacks, and move on each one whose runs have all ended."""
    if (tuning := plan.tuning) is None:
        return plan

    def accepts(member: str, budget: Budget, value: float) -> bool:
        try:
            size(with_key(plan.members[member], tuning.key, value), budget)
        except UserError:
            return False
        return True

    def moved_on(member: str, budget: Budget, search: Search | None) -> Search:
        takes, table, chosen = partial(accepts, member, budget), plan.members[member], None
        if search is None:
            values = first_values(_start(table, budget, tuning, size), tuning, takes)
            size(with_key(table, tuning.key, values[0]), budget)
            if len(values) == 1 and not next_value({values[0]: 0.0}, tuning, takes):
                raise UserError(
                    f"Recipe {table['name']} can try only one {tuning.key}, {values[0]:g}. Widen "
                    "tuning.low and tuning.high, or tune another key."
                )
        else:
            values, costs = search.values, _costs(_means(folder, plan, search), tuning)
            if len(costs) == len(values):
                more = next_value(costs, tuning, takes)
                values, chosen = ([*values, more], None) if more else (values, best_of(costs))
        return Search(member=member, budget=budget, values=values, chosen=chosen)

    known = {(search.member, search.budget): search for search in plan.searches}
    searches = [moved_on(m, b, known.get((m, b))) for b in plan.budgets for m in plan.members]
    return plan.model_copy(update={"searches": searches})


def findings(folder: Path, plan: SweepPlan) -> Iterator[Tuned]:
    """Describe each search that has a value whose runs have ended."""
    if (tuning := plan.tuning) is None:
        return
    for search in plan.searches:
        if means := _means(folder, plan, search):
            record = read_trial(folder, plan.trials_of(search, next(iter(means)))[0])
            ends: dict[float | None, Literal["lowest", "highest"]] = {
                max(means): "highest",
                min(means): "lowest",
            }
            yield Tuned(
                recipe=search.member,
                budget=words(search.budget),
                key=tuning.key,
                measure=_measure(tuning),
                loss_basis=None if tuning.evaluation else basis_of(plan, search.member, record),
                trials=[TunedValue(value=value, mean=mean) for value, mean in means.items()],
                best=search.chosen,
                edge=ends.get(search.chosen),
            )


def _start(table: Table, budget: Budget, tuning: Tuning, size: Sizer) -> float:
    """Return the first value, as an int only if the key takes whole numbers."""

    def value_in(table: Table) -> object:
        return dict(dotted(size(table, budget).recipe.model_dump())).get(tuning.key)

    if tuning.start is not None:
        checked = value_in(with_key(table, tuning.key, tuning.start))
        return round(tuning.start) if isinstance(checked, int) else float(tuning.start)
    own = value_in(table)
    if isinstance(own, int | float) and not isinstance(own, bool) and own > 0:
        return own
    value_in(with_key(table, tuning.key, 0.5 if own == 0 else 1))  # names a misspelt key
    raise UserError(
        f"Recipe {table['name']} has no {tuning.key} above zero to tune from. Add tuning.start."
    )


def _measure(tuning: Tuning) -> str:
    return tuning.evaluation.suite if tuning.evaluation else LOSS


def _means(folder: Path, plan: SweepPlan, search: Search) -> dict[float, float | None]:
    """Return the mean at each value whose runs have all ended, or None if one diverged."""
    assert plan.tuning
    means: dict[float, float | None] = {}
    for value in search.values:
        records = {trial: read_trial(folder, trial) for trial in plan.trials_of(search, value)}
        if not any(plan.is_left(trial, record) for trial, record in records.items()):
            found = [measures_of(each).get(_measure(plan.tuning)) for each in records.values()]
            finished = [each for each in found if each is not None]
            means[value] = fmean(finished) if len(finished) == len(found) else None
    return means


def _costs(means: dict[float, float | None], tuning: Tuning) -> dict[float, float]:
    sign = -1 if tuning.evaluation else 1
    return {value: math.inf if mean is None else sign * mean for value, mean in means.items()}
