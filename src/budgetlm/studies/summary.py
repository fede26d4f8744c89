"""All that a sweep's runs show, as data. The terminal, the page and the planner read it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from budgetlm.analysis import noise
from budgetlm.analysis.measures import LOSS
from budgetlm.analysis.scaling import JointLaw, SizeLaw, fit_joint_law, fit_size_law
from budgetlm.analysis.trends import Correlation, Line, fit_line, spearman
from budgetlm.io.text import counted
from budgetlm.spec import Spec
from budgetlm.studies.rankings import Ranking, Swap, rank, swaps
from budgetlm.studies.rows import StudyRow, measures_of, rows_of
from budgetlm.studies.sweep_plan import SweepPlan, Trial, TrialResult, read_plan, read_trial

COSTS = ("ms_per_1000_tokens", "latency_ms", "peak_memory_bytes")


class Scaling(Spec):
    budget: str
    law: SizeLaw | None
    """None when the shapes have about one size. Deviations are then from their mean loss."""
    deviations: dict[str, float]
    """Each recipe's loss over the expected one, less 1."""


class StudyReport(Spec):
    study: str
    description: str
    devices: list[str]
    runs: int
    """In the whole study."""
    rows: list[StudyRow]
    failed: dict[str, str]
    rankings: list[Ranking]
    swaps: list[Swap]
    costs: dict[str, Line]
    """Straight lines against depth."""
    scaling: list[Scaling]
    joint_law: JointLaw | None
    correlations: dict[str, Correlation]
    """Of validation loss with each score, over all runs. Negative means that loss predicts it."""
    published: dict[str, float]
    """The losses that the study quotes, by recipe."""
    against_published: dict[str, Correlation]
    """Of our mean losses with those, for each budget."""
    cautions: list[str]
    expected_s: float | None = None
    """From `sweep`: how long the training that was left was expected to take."""

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(ranking.measure for ranking in self.rankings))


def summarise(folder: str | Path, layout: SweepPlan | None = None) -> StudyReport:
    """What a sweep has shown so far."""
    folder = Path(folder).expanduser()
    plan = layout or read_plan(folder)
    records = {trial: read_trial(folder, trial) for trial in plan.trials()}
    rows = rows_of(records, list(plan.members), plan.budgets)
    names = list(dict.fromkeys(name for row in rows for name in row.measures))
    groups = {name: by_budget(rows, name) for name in names}
    scored, runs = [row for row in rows if row.seeds], list(map(measures_of, records.values()))
    correlations = {
        name: spearman(*([run[key] for run in runs if name in run] for key in (LOSS, name)))
        for name in names[1:]
    }
    lines = {cost: fit_line(*cost_points(scored, cost)) for cost in COSTS}
    return StudyReport(
        study=plan.name,
        description=plan.description,
        devices=_devices(records),
        runs=len(records),
        rows=rows,
        failed={str(trial): each.failure for trial, each in records.items() if each.failure},
        rankings=[rank(group, name) for name in names for group in groups[name]],
        swaps=[
            swap
            for name in names
            for timed, by_tokens in product(groups[name], repeat=2)
            if timed[0].budget_s and by_tokens[0].budget_tokens
            for swap in swaps(timed, by_tokens, name)
        ],
        costs={cost: line for cost, line in lines.items() if line},
        scaling=[_scaling(group) for group in groups.get(LOSS, [])],
        joint_law=fit_joint_law(
            [row.params.non_embedding for row in scored],
            [row.tokens for row in scored],
            [row.measures[LOSS].mean for row in scored],
        ),
        correlations={name: found for name, found in correlations.items() if found},
        published=plan.published,
        against_published=_against_published(groups.get(LOSS, []), plan.published),
        cautions=list(_cautions(records, rows, plan)),
    )


def by_budget(rows: Sequence[StudyRow], measure: str) -> list[list[StudyRow]]:
    having = [row for row in rows if measure in row.measures]
    budgets = dict.fromkeys(row.budget for row in having)
    return [[row for row in having if row.budget == budget] for budget in budgets]


def cost_points(rows: Sequence[StudyRow], cost: str) -> tuple[list[int], list[float]]:
    """Depths and costs. It is the time for a token that grows in a line, not the throughput."""
    values = [1e6 / r.tokens_per_s if cost == COSTS[0] else getattr(r, cost) for r in rows]
    known = [(row.depth, value) for row, value in zip(rows, values, strict=True) if value]
    return [depth for depth, _ in known], [value for _, value in known]


def _against_published(
    groups: Sequence[Sequence[StudyRow]], published: Mapping[str, float]
) -> dict[str, Correlation]:
    found = {}
    for group in groups:
        rows = [row for row in group if row.recipe in published]
        ours = [row.measures[LOSS].mean for row in rows]
        if rank := spearman([published[row.recipe] for row in rows], ours):
            found[group[0].budget] = rank
    return found


def _scaling(rows: Sequence[StudyRow]) -> Scaling:
    sizes = [row.params.non_embedding for row in rows]
    losses = [row.measures[LOSS].mean for row in rows]
    law = fit_size_law(sizes, losses)
    deviations = {
        row.recipe: loss / (law.predict(size) if law else geometric_mean(losses)) - 1
        for row, size, loss in zip(rows, sizes, losses, strict=True)
    }
    return Scaling(budget=rows[0].budget, law=law, deviations=deviations)


def _devices(records: Mapping[Trial, TrialResult]) -> list[str]:
    results = (record.result for record in records.values() if record.result)
    return sorted(
        {
            f"{r.device_name}{', ' + counted(r.threads, 'thread') if r.device == 'cpu' else ''}, "
            f"{r.precision}"
            for r in results
        }
    )


def _cautions(
    records: Mapping[Trial, TrialResult], rows: Sequence[StudyRow], plan: SweepPlan
) -> Iterator[str]:
    ended = {trial: record.result for trial, record in records.items() if record.result}
    left = sum(r.needs("train", plan) or r.needs("evaluate", plan) for r in records.values())
    speeds = noise.machine_speeds(
        (trial, result.precision, result.calibration.matmul_flops_per_s)
        for trial, result in ended.items()
        if trial.budget.seconds
    )
    odd = sum(map(noise.is_unusual, speeds.values()))
    stuck = sum(
        r.val_loss is not None and r.val_loss > r.unigram_loss - 0.2 for r in ended.values()
    )
    if left:
        yield f"Unfinished: {left:,} of {counted(len(records), 'run')}."
    if any(row.seeds == 1 for row in rows):
        yield "Rows with one seed have no interval, and decide nothing."
    if any(row.diverged for row in rows):
        yield "Means leave diverged runs out, which flatters their recipes."
    if len(_devices(records)) > 1:
        yield "The runs had unlike devices, so their times do not compare."
    if odd:
        yield (
            f"In {counted(odd, 'timed run')}, the device was over {noise.FAST - 1:.0%} slower or "
            "faster than usual."
        )
    if stuck:
        yield (
            f"{counted(stuck, 'run')} learned little beyond token frequencies, where shape hardly "
            "shows."
        )
    if len({records[trial].objective for trial in ended}) > 1:
        yield "Losses of different objectives do not compare. Use a downstream score."
