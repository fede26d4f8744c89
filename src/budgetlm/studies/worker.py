"""One run of a sweep, or its evaluation, in a process of its own."""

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
from budgetlm.errors import UserError
from budgetlm.evaluation.api import evaluate
from budgetlm.io.terminal import messages_shown
from budgetlm.studies.shapes import shape_of
from budgetlm.studies.sweep_plan import SweepPlan, Trial, read_layout, read_outcome, update_outcome
from budgetlm.training.api import resume, train

SAMPLE_S = 0.25


def work(place: str, job_id: str, phase: str) -> None:
    folder = Path(place)
    layout = read_layout(folder)
    job = next(job for job in layout.jobs() if job.id == job_id)
    try:
        with messages_shown():
            (_train if phase == "train" else _evaluate)(folder, layout, job)
    except UserError as error:
        update_outcome(folder, job, failure=str(error))


def _train(folder: Path, layout: SweepPlan, job: Trial) -> None:
    run, peak = runs.Run(job.run(folder)), None
    ended = (run.folder / runs.RESULT).exists() and run.result.status != "interrupted"
    if not ended:
        with tempfile.TemporaryDirectory(prefix="budgetlm-") as scratch, _watched() as peak_bytes:
            # Every run compiles from nothing, or later ones would get the first one's work free.
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(scratch, "inductor"))
            os.environ["TRITON_CACHE_DIR"] = str(Path(scratch, "triton"))
            (recipe := Path(scratch, "recipe.json")).write_text(
                json.dumps(layout.members[job.member])
            )
            if runs.is_run(run.folder):
                resume(run.folder, data=layout.corpus, device=layout.device)
            else:
                train(
                    seconds=job.budget.seconds,
                    tokens=job.budget.tokens,
                    recipe=recipe,
                    data=layout.corpus,
                    out=run.folder,
                    seed=job.seed,
                    device=layout.device,
                    precision=layout.precision,
                    compile=layout.compile,
                )
            peak = peak_bytes()
    facts = {"shape": shape_of(run.recipe.model), "objective": run.recipe.objective.kind}
    update_outcome(folder, job, result=run.result, peak_memory_bytes=peak, **facts)
    if run.result.status == "finished":  # a sweep's checkpoints would outweigh all its models
        for checkpoint in (run.folder / runs.CHECKPOINTS).glob("*.ckpt"):
            checkpoint.unlink()


@contextmanager
def _watched() -> Iterator[Callable[[], int]]:
    """Gives the peak memory so far. The system's own figure would include the parent's."""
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


def _evaluate(folder: Path, layout: SweepPlan, job: Trial) -> None:
    scores = dict(read_outcome(folder, job).scores)
    for scoring in (each for each in layout.evaluations if each.suite not in scores):
        found = evaluate(
            job.run(folder),
            suite=scoring.suite,
            tasks=scoring.tasks,
            protocol=scoring.protocol,
            data=layout.task_data,
            device=layout.device,
            **scoring.changes,
        )
        if found.failed:
            raise UserError(" ".join(f"{task}: {cause}" for task, cause in found.failed.items()))
        several = sum(task.averaged for task in found.tasks.values()) > 1
        own = {n: task.score for n, task in found.tasks.items() if not (several and task.averaged)}
        average = {found.suite: found.average} if several and found.average is not None else {}
        scores[scoring.suite] = average | own
        update_outcome(folder, job, scores=scores)


def _end_with_the_sweep() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the sweep closes the pipe, or is killed
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    with suppress(KeyboardInterrupt):
        work(*sys.argv[1:])
