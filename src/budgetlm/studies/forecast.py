"""What is left of a sweep and how long it should take, said before any time is spent."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from budgetlm.clock import Budget
from budgetlm.evaluation.estimate import ModelSize, cost_of, task_work
from budgetlm.evaluation.protocols import find_protocol
from budgetlm.io.text import counted, duration, plain
from budgetlm.recipe import Recipe
from budgetlm.recipe.sizing import Sized
from budgetlm.runtime.devices import DeviceSpec
from budgetlm.studies.definition import EvalOptions
from budgetlm.studies.executors import Executor, Local
from budgetlm.studies.outcomes import read_trial
from budgetlm.studies.sweep_plan import SweepPlan, Trial, TrialResult

log = logging.getLogger(__name__)

START_S = 10.0
"""An estimate of the time that a run's process takes outside its clock."""

Sizes = dict[tuple[str, Budget], Sized]


def announce(
    plan: SweepPlan, folder: Path, sizes: Sizes, executor: Executor, device: DeviceSpec
) -> float:
    """Log what is left to train and evaluate. Return the seconds that the training should take."""
    runs = [(trial, read_trial(folder, trial)) for trial in plan.trials() + plan.tuning_trials()]
    runs += [
        (Trial(s.member, s.budget, 0, tunes=True), TrialResult()) for s in plan.trials_to_come()
    ]
    left = [trial for trial, record in runs if plan.needs("train", trial, record)]
    slots = min(executor.slots("train"), max(1, len(left)))
    total_s = _side_by_side([sizes[trial.member, trial.budget].seconds for trial in left], slots)
    text = f"{plain(plan.name)}: {_design(plan)} make {counted(len(runs), 'run')}"
    if len(left) < len(runs):
        text += f", of which {len(left):,} are left"
    text += f".\nTraining takes about {duration(total_s)} in total, {slots} at a time"
    text += f" on {plan.machine}."
    if any(trial.budget.tokens is not None for trial in left):
        text += " The time for budgets in tokens is an estimate."

    slots = executor.slots("evaluate")
    if isinstance(executor, Local) and not device.is_gpu:
        # Evaluations share the threads, and a CPU's rate goes with the root of their number.
        device = replace(device, flops_per_s=device.flops_per_s / math.sqrt(slots))
    scoring = [
        sum(
            _evaluation_s(sizes[trial.member, trial.budget].recipe, each, device)
            for each in missing
        )
        for trial, record in runs
        if plan.is_left(trial, record)
        and (missing := [e for e in plan.evaluations_of(trial) if e.suite not in record.scores])
    ]
    if scoring:
        text += (
            f"\nEvaluating {counted(len(scoring), 'run')} adds very roughly "
            f"{duration(_side_by_side(scoring, slots))}, {min(slots, len(scoring))} at a time."
        )
    log.info("%s", text)
    return total_s


def _design(plan: SweepPlan) -> str:
    counts = (plan.members, "recipe"), (plan.budgets, "budget"), (plan.seeds, "seed")
    text = " x ".join(counted(len(items), noun) for items, noun in counts)
    if plan.once:
        text += f" (one for {len(plan.once)} of the recipes)"
    if tuning := plan.tuning:
        text += f", and {tuning.trials} trials of {tuning.key} for each recipe and budget,"
    return text


def _side_by_side(seconds: Sequence[float], slots: int) -> float:
    """Return the time of some processes, of which `slots` run at once."""
    return (START_S + sum(seconds) / max(1, len(seconds))) * math.ceil(len(seconds) / slots)


def _evaluation_s(recipe: Recipe, options: EvalOptions, device: DeviceSpec) -> float:
    settings = find_protocol(options.protocol_name).resolve(options.changes).settings
    cost = cost_of(ModelSize.of(recipe), device)
    return sum(cost.seconds(*task_work(t, settings, device.is_gpu)) for t in options.chosen_tasks())
