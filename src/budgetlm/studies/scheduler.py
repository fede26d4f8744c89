"""Keep an executor's slots full until every run of a sweep has been tried."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from budgetlm.clock import Budget
from budgetlm.io.text import plain
from budgetlm.studies.executors import Executor, Process
from budgetlm.studies.sweep_plan import (
    Phase,
    SweepPlan,
    Trial,
    TrialResult,
    read_outcome,
    update_outcome,
)

log = logging.getLogger(__name__)

POLL_S = 0.25
PHASES: tuple[Phase, ...] = ("train", "evaluate")
"""Evaluation comes last, so that it never slows a run that is on the clock."""


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C. Otherwise a cluster's jobs would outlive the sweep."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@_stopping_on_sigterm()
def work_through(
    folder: Path, layout: SweepPlan, executor: Executor, seconds: Mapping[tuple[str, Budget], float]
) -> None:
    for phase in PHASES:
        waiting = [job for job in layout.jobs() if read_outcome(folder, job).needs(phase, layout)]
        total, running = len(waiting), dict[int, tuple[Trial, Process]]()
        try:
            while waiting or running:
                for slot in range(executor.slots(phase)):
                    if waiting and slot not in running:
                        job = waiting.pop(0)
                        update_outcome(folder, job, failure=None)
                        expected_s = seconds[job.member, job.budget]
                        running[slot] = job, executor.start(folder, job, phase, slot, expected_s)
                time.sleep(POLL_S)
                for slot in [slot for slot, (_, process) in running.items() if process.done()]:
                    job, process = running.pop(slot)
                    process.stop()
                    outcome = read_outcome(folder, job)
                    if outcome.needs(phase, layout) and not outcome.failure:
                        update_outcome(folder, job, failure=process.failure())
                    count = f"{total - len(waiting) - len(running)}/{total}"
                    log.info("%s %s", count, plain(f"{job}: {_news(read_outcome(folder, job))}"))
        finally:
            if running:
                log.warning("Stopping. The same command carries on from here.")
            for _, process in running.values():
                process.stop()


def _news(outcome: TrialResult) -> str:
    if outcome.failure or outcome.result is None:
        return f"failed. {outcome.failure}"
    if outcome.result.val_loss is None:
        return "diverged"
    scores = [f"{name} {x:.1f}" for suite in outcome.scores.values() for name, x in suite.items()]
    return ", ".join([f"loss {outcome.result.val_loss:.3f}", *scores])
