"""`summarise`: what a sweep's runs show, as data for the terminal, the page and the planner."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from budgetlm.analysis.measures import LOSS
from budgetlm.analysis.scaling import JointLaw, SizeLaw, fit_joint_law, fit_size_law
from budgetlm.analysis.trends import Correlation, Line, fit_line, spearman
from budgetlm.io.paths import user_path
from budgetlm.spec import Spec
from budgetlm.studies.cautions import cautions, tuning_cautions
from budgetlm.studies.outcomes import read_trial
from budgetlm.studies.rankings import Ranking, Swap, comparable, ranking, swaps
from budgetlm.studies.rows import StudyRow, devices_of, loss_bases, measures_of, rows_of
from budgetlm.studies.sweep_plan import SweepPlan, read_plan
from budgetlm.studies.tuning import Tuned, findings

COSTS = ("ms_per_1000_tokens", "latency_ms", "peak_memory_bytes")


class Scaling(Spec):
    """How the loss follows the size under one budget."""

    budget: str
    loss_basis: str
    """What these losses measure. Other losses have a fit of their own."""
    law: SizeLaw | None
    """It is None when the shapes have about one size. Deviations are then from their mean loss."""
    deviations: dict[str, float]
    """Each recipe's loss divided by the expected one, minus 1."""


class StudyReport(Spec):
    """The rows, rankings and fits of a sweep's runs so far."""

    study: str
    description: str
    devices: list[str]
    runs: int
    """The number of runs in the whole study, with those that tune."""
    rows: list[StudyRow]
    """One row for each recipe and budget."""
    failed: dict[str, str]
    """The cause of each run's failure."""
    rankings: list[Ranking]
    """One ranking for each measure and budget, and for each `loss_basis` among the losses."""
    tuning: list[Tuned]
    """The values that each recipe has tried under each budget. Empty in a study without tuning."""
    swaps: list[Swap]
    """The pairs of recipes that change places between matched time and matched tokens."""
    costs: dict[str, Line]
    """A straight line through each cost against depth."""
    scaling: list[Scaling]
    """The fit of loss to size under each budget."""
    joint_law: JointLaw | None
    """The fit of loss to size and tokens, if the losses compare and span enough of both."""
    correlations: dict[str, Correlation]
    """Each score's correlation with validation loss. Negative means that loss predicts it."""
    published: dict[str, float]
    """The losses that the study quotes, by recipe."""
    against_published: dict[str, Correlation]
    """The correlation of our mean losses with the published ones, for each budget."""
    cautions: list[str]
    """Anything that weakens the conclusions."""
    expected_s: float | None = None
    """The time that `sweep` expected the remaining training to take. `summarise` gives None."""

    @property
    def measures(self) -> list[str]:
        """`val_loss`, and the name of each downstream score."""
        return list(dict.fromkeys(each.measure for each in self.rankings))

    @property
    def unlike_losses(self) -> bool:
        """Whether some rows' losses do not compare with those of others."""
        return len(loss_bases(self.rows)) > 1


def summarise(folder: str | Path, layout: SweepPlan | None = None) -> StudyReport:
    """Report what a sweep has shown so far. `layout` stands in for the folder's stored plan."""
    folder = user_path(folder)
    plan = layout or read_plan(folder)
    records = {trial: read_trial(folder, trial) for trial in plan.trials()}
    every = records | {trial: read_trial(folder, trial) for trial in plan.tuning_trials()}
    rows, tuning = rows_of(records, plan), list(findings(folder, plan))
    names = list(dict.fromkeys(name for row in rows for name in row.measures))
    groups = {name: comparable(rows, name) for name in names}
    rankings = [ranking(group, name) for name in names for group in groups[name]]
    alike = len(loss_bases(rows)) == 1
    scored, runs = [row for row in rows if row.seeds], list(map(measures_of, records.values()))
    correlations = {
        name: spearman(*([run[key] for run in runs if name in run] for key in (LOSS, name)))
        for name in names[1:]
        if alike
    }
    lines = {cost: fit_line(*cost_points(scored, cost)) for cost in COSTS}
    return StudyReport(
        study=plan.name,
        description=plan.description,
        devices=devices_of(records) or devices_of(every),
        runs=len(every) + len(plan.trials_to_come()),
        rows=rows,
        failed={str(trial): each.failure for trial, each in every.items() if each.failure},
        rankings=rankings,
        tuning=tuning,
        swaps=list(swaps(rows, rankings)),
        costs={cost: line for cost, line in lines.items() if line},
        scaling=[_scaling(group) for group in groups.get(LOSS, [])],
        joint_law=_joint_law(scored) if alike else None,
        correlations={name: found for name, found in correlations.items() if found},
        published=plan.published,
        against_published=_against_published(scored, plan.published),
        cautions=[*cautions(every, rows, plan), *tuning_cautions(tuning, every)],
    )


def cost_points(rows: Sequence[StudyRow], cost: str) -> tuple[list[int], list[float]]:
    """Return depths and costs. Speed is time per token, since that grows in a line with depth."""
    values = [1e6 / r.tokens_per_s if cost == COSTS[0] else getattr(r, cost) for r in rows]
    known = [(row.depth, value) for row, value in zip(rows, values, strict=True) if value]
    return [depth for depth, _ in known], [value for _, value in known]


def _against_published(
    rows: Sequence[StudyRow], published: Mapping[str, float]
) -> dict[str, Correlation]:
    found, quoted = {}, [row for row in rows if row.recipe in published]
    for group in comparable(quoted, LOSS) if len(loss_bases(quoted)) == 1 else []:
        ours = [row.measures[LOSS].mean for row in group]
        if rank := spearman([published[row.recipe] for row in group], ours):
            found[group[0].budget] = rank
    return found


def _joint_law(rows: Sequence[StudyRow]) -> JointLaw | None:
    sizes, tokens = [row.params.non_embedding for row in rows], [row.tokens for row in rows]
    return fit_joint_law(sizes, tokens, [row.measures[LOSS].mean for row in rows])


def _scaling(rows: Sequence[StudyRow]) -> Scaling:
    sizes = [row.params.non_embedding for row in rows]
    losses = [row.measures[LOSS].mean for row in rows]
    law = fit_size_law(sizes, losses)
    deviations = {
        row.recipe: loss / (law.predict(size) if law else geometric_mean(losses)) - 1
        for row, size, loss in zip(rows, sizes, losses, strict=True)
    }
    return Scaling(
        budget=rows[0].budget, loss_basis=rows[0].loss_basis, law=law, deviations=deviations
    )
