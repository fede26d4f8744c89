"""The program that trains or evaluates one trial of a sweep, in a process of its own."""

import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from budgetlm import runs
from budgetlm.errors import UserError, explain_os_error
from budgetlm.evaluation.api import evaluate
from budgetlm.io.folders import Moved, guarded
from budgetlm.io.terminal import messages_shown
from budgetlm.runtime.processes import when_parent_lets_go
from budgetlm.studies.outcomes import facts_of, read_trial, scores_of, update_trial
from budgetlm.studies.sweep_plan import TUNING_CORPUS, SweepPlan, Trial, read_plan
from budgetlm.training.api import resume, train

SAMPLE_S = 0.25


def work(sweep: str, trial_id: str, phase: str) -> None:
    """Train or evaluate one trial of the sweep in a folder, and store its result or failure."""
    folder = Path(sweep)
    plan = read_plan(folder)
    trial = next(trial for trial in plan.trials() + plan.tuning_trials() if trial.id == trial_id)
    with suppress(Moved), guarded(folder), messages_shown():  # the sweep itself reports a move
        try:
            (_train if phase == "train" else _evaluate)(folder, plan, trial)
        except (UserError, OSError) as error:
            cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
            update_trial(folder, trial, failure=cause)


def _train(folder: Path, plan: SweepPlan, trial: Trial) -> None:
    run, peak = runs.Run(trial.run(folder)), None
    ended = runs.is_run(run.folder) and run.status != "interrupted"
    corpus = str(folder / TUNING_CORPUS) if trial.tunes else plan.corpus
    if not ended:
        with (
            tempfile.TemporaryDirectory(prefix="budgetlm-") as scratch,
            _peak_memory() as peak_bytes,
        ):
            # Every run compiles from nothing, or later ones would get the first one's work free.
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(scratch, "inductor"))
            os.environ["TRITON_CACHE_DIR"] = str(Path(scratch, "triton"))
            # A member is no `Recipe` yet: `train` fills in its open sizes for this budget.
            recipe = Path(scratch, "recipe.json")
            recipe.write_text(json.dumps(plan.table_of(trial)))
            if runs.is_run(run.folder):
                resume(run.folder, data=corpus, device=plan.device)
            else:
                train(
                    seconds=trial.budget.seconds,
                    tokens=trial.budget.tokens,
                    recipe=recipe,
                    data=corpus,
                    out=run.folder,
                    seed=trial.seed,
                    device=plan.device,
                    precision=plan.precision,
                    compile=plan.compile,
                )
            peak = peak_bytes()
    update_trial(folder, trial, peak_memory_bytes=peak, **facts_of(run))
    if run.result.status == "finished":  # a sweep's checkpoints would outweigh all its models
        for checkpoint in (run.folder / runs.CHECKPOINTS).glob("*.ckpt"):
            checkpoint.unlink()


@contextmanager
def _peak_memory() -> Iterator[Callable[[], int]]:
    """Yield a function for the peak memory. The system's own figure would include the parent's."""
    process, done, most = psutil.Process(), threading.Event(), [0]

    def sample() -> int:
        most[0] = max(most[0], process.memory_info().rss)
        return most[0]

    def watch() -> None:
        while not done.wait(SAMPLE_S):
            sample()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: torch.cuda.max_memory_allocated() or sample()
    finally:
        done.set()


def _evaluate(folder: Path, plan: SweepPlan, trial: Trial) -> None:
    scores = dict(read_trial(folder, trial).scores)
    for options in (each for each in plan.evaluations_of(trial) if each.suite not in scores):
        found = evaluate(
            trial.run(folder),
            suite=options.suite,
            tasks=options.tasks,
            protocol=options.protocol,
            data=plan.task_data,
            device=plan.device,
            **options.changes,
        )
        if found.failed:
            raise UserError(" ".join(f"{task}: {cause}" for task, cause in found.failed.items()))
        scores[options.suite] = scores_of(found, trial)
        update_trial(folder, trial, scores=scores)


if __name__ == "__main__":
    when_parent_lets_go(lambda: signal.raise_signal(signal.SIGTERM))
    with suppress(KeyboardInterrupt):
        work(*sys.argv[1:])
