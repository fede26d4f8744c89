"""`evaluate`: check everything that was asked for, run each task, and store the result."""

import logging
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from budgetlm import __version__
from budgetlm.errors import UserError, first_line
from budgetlm.evaluation import results
from budgetlm.evaluation.config import EvalConfig
from budgetlm.evaluation.models.base import EvalModel
from budgetlm.evaluation.models.loader import open_model
from budgetlm.evaluation.progress import EvalProgress
from budgetlm.evaluation.results import Evaluated, Evaluation, Protocol, TaskResult
from budgetlm.evaluation.runners.base import TaskRunner
from budgetlm.evaluation.scores import task_results
from budgetlm.evaluation.tasks.data import TaskData
from budgetlm.evaluation.tasks.glue_archive import write_archive
from budgetlm.evaluation.workloads import Workload, check_tasks, workload_for
from budgetlm.io.files import content_hash, write_stored
from budgetlm.runtime.hardware import Hardware, choose_hardware

__all__ = ["Evaluated", "check_glue", "check_tasks", "evaluate"]

log = logging.getLogger(__name__)

FINISHED = "finished"
"""The folder, among the results, that holds each finished (task, seed) pair."""
TINY_WIDTH = 256
"""Below this width a user's task gets a higher rate, and mixed precision does not help a CPU."""


def evaluate(model: str | Path, **options: Any) -> Evaluated:
    """Score a model. The options are those of `budgetlm.evaluate`, but for `submit` and `board`."""
    config = EvalConfig.of(model, options)
    hardware = choose_hardware(config.device, config.precision)
    workload = workload_for(config)
    eval_model = open_model(
        model,
        untrained=config.untrained,
        overrides=config.overrides,
        tokenizer=config.tokenizer,
        finished_for=None if config.trains else workload.tasks,
        needs_encoder=any(task.kind.needs_encoder for task in workload.tasks),
        trust_remote_code=config.trust_remote_code,
    )
    is_tiny = eval_model.width < TINY_WIDTH
    if config.precision == "auto" and (not config.trains or (is_tiny and not hardware.is_gpu)):
        hardware = Hardware(hardware.device, "fp32")
    return _EvalSession(config, workload, eval_model, workload.protocol(is_tiny), hardware).run()


def check_glue(protocol: str, data: str | Path | None = None) -> None:
    """Fetch and read all that `evaluate` would on GLUE, and raise `UserError` if any is missing."""
    check_tasks("glue", None, protocol, data)


@dataclass
class _EvalSession:
    """One evaluation, from reading its tasks to writing its files."""

    config: EvalConfig
    workload: Workload
    eval_model: EvalModel
    protocol: Protocol
    hardware: Hardware
    scores: dict[str, TaskResult] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    test_answers: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    def run(self) -> Evaluated:
        config, loaded = self.config, self._load()
        stem, store = self._file_stem(loaded), config.folder / FINISHED
        save = self.workload.save_folder(config.folder / f"{stem}-model")
        shared = self.protocol.settings, self.hardware, store, save
        runners = [data.task.kind.runner(self.eval_model, data, *shared) for data in loaded]
        progress = EvalProgress(sum(runner.work() for runner in runners))
        _require_writable(store, "--out")
        for path, flag in ((save, "--save"), (config.archive, "--archive")):
            if path:
                _require_writable(path.resolve().parent, flag)

        log.info(
            "Evaluating %s%s on %s under the protocol %s, on %s in %s.",
            *("an untrained " if config.untrained else "", self.eval_model.info.name),
            *(", ".join(data.task.name for data in loaded), self.protocol.name),
            *(self.hardware.name, self.hardware.precision),
        )
        while runners:
            self._run_task(runners.pop(0), progress)  # popped, so that its tokens are then freed

        evaluation, file = self._evaluation(), config.folder / f"{stem}.json"
        write_stored(file, evaluation)
        archive = config.archive if self.test_answers else None
        if archive:
            write_archive(archive, self.test_answers)
        saved_model = None if self.failed else save
        return Evaluated(
            **evaluation.model_dump(), file=file, saved_model=saved_model, archive=archive
        )

    def _load(self) -> list[TaskData]:
        """Read the tasks, and leave out at once those that this model cannot be scored on."""
        loaded, usable = self.workload.load(self.failed), list[TaskData]()
        for data in loaded:
            try:
                data.task.kind.check_model(self.eval_model)
                usable.append(data)
            except UserError as error:
                if data is loaded[-1] and not usable:
                    raise
                self.failed[data.task.name] = str(error)
        for name, cause in self.failed.items():
            log.warning("%s is left out, so there will be no average. %s", name, cause)
        return usable

    def _file_stem(self, loaded: list[TaskData]) -> str:
        """Name the result by all that decides it, so that only a repeat replaces its file."""
        identity = [self.eval_model.info.fingerprint, self.protocol.hash, self.hardware.precision]
        identity += [content_hash([t.name, t.classes, t.text_columns]) for t in self.workload.tasks]
        identity += [data.fingerprint(split) for data in loaded for split in data.scored]
        stem = f"{self.workload.title}-{self.protocol.name}-{content_hash(identity)[:8]}"
        return f"untrained-{stem}" if self.config.untrained else stem

    def _run_task(self, runner: TaskRunner, progress: EvalProgress) -> None:
        """Run a task's seeds, and record its scores or why it has none."""
        data, work_after = runner.data, progress.left - runner.work()
        try:
            seeds = runner.run(progress)
        except (KeyboardInterrupt, SystemExit):
            log.warning("Interrupted. The same command goes on from the last finished seed.")
            raise
        except Exception as error:  # running out of memory on one task must not lose the others
            unexpected = f"{type(error).__name__}: {first_line(error)}"
            cause = str(error) if isinstance(error, UserError) else unexpected
            self.failed[data.task.name] = cause
            log.warning("%s failed, so there will be no average. %s", data.task.name, cause)
            log.debug("The traceback:", exc_info=True)
        else:
            self.scores |= task_results(data, seeds, runner.train, self.workload.with_tfidf)
            for stem, rows in data.tests.items():
                self.test_answers[stem] = list(zip(rows.indexes, seeds[0].tests[stem], strict=True))
        progress.left = work_after

    def _evaluation(self) -> Evaluation:
        libraries = {name: version(name) for name in ("torch", "lightning", "transformers")}
        return Evaluation(
            model=self.eval_model.info,
            suite=self.workload.suite_name,
            protocol=self.protocol,
            average=results.average(self.scores, self.failed),
            complete=not self.failed and self.workload.is_complete(self.scores),
            tasks=self.scores,
            failed=self.failed,
            data_fingerprint=results.data_fingerprint(self.scores),
            device_name=self.hardware.name,
            precision=self.hardware.precision,
            versions={"budgetlm": __version__, **libraries},
        )


def _require_writable(folder: Path, flag: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Change {flag}.") from None
