"""Keep an executor's slots full until every run of a sweep has been tried."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from budgetlm.clock import Budget
from budgetlm.io.text import plain
from budgetlm.runtime.signals import stopping_on_sigterm
from budgetlm.studies.executors import Executor, Process
from budgetlm.studies.outcomes import read_trial, update_trial
from budgetlm.studies.sweep_plan import Phase, SweepPlan, Trial, TrialResult

log = logging.getLogger(__name__)

POLL_S = 0.25
PHASES: tuple[Phase, ...] = ("train", "evaluate")
"""Evaluation comes last, so that it never slows a run that is on the clock."""


@stopping_on_sigterm()  # or a cluster's jobs would outlive the sweep
def work_through(
    folder: Path,
    plan: SweepPlan,
    executor: Executor,
    seconds: Mapping[tuple[str, Budget], float],
    trials: Sequence[Trial],
) -> None:
    """Train, then evaluate, the trials that need it. `seconds` has each one's expected time."""
    for phase in PHASES:
        waiting = [trial for trial in trials if plan.needs(phase, trial, read_trial(folder, trial))]
        total, running = len(waiting), dict[int, tuple[Trial, Process]]()
        try:
            while waiting or running:
                for slot in range(executor.slots(phase)):
                    if waiting and slot not in running:
                        trial = waiting.pop(0)
                        update_trial(folder, trial, failure=None)
                        expected_s = seconds[trial.member, trial.budget]
                        process = executor.start(folder, trial, phase, slot, expected_s)
                        running[slot] = trial, process
                time.sleep(POLL_S)
                for slot in [slot for slot, (_, process) in running.items() if process.done()]:
                    trial, process = running.pop(slot)
                    process.stop()
                    record = read_trial(folder, trial)
                    if plan.needs(phase, trial, record) and not record.failure:
                        update_trial(folder, trial, failure=process.failure())
                    count = f"{total - len(waiting) - len(running)}/{total}"
                    log.info(
                        "%s %s", count, plain(f"{trial}: {_describe(read_trial(folder, trial))}")
                    )
        finally:
            if running:
                log.warning("Stopping. The same command carries on from here.")
            for _, process in running.values():
                process.stop()


def _describe(record: TrialResult) -> str:
    if record.failure or record.result is None:
        return f"failed. {record.failure}"
    if record.result.val_loss is None:
        return "diverged"
    scores = [f"{name} {x:.1f}" for suite in record.scores.values() for name, x in suite.items()]
    return ", ".join([f"loss {record.result.val_loss:.3f}", *scores])
