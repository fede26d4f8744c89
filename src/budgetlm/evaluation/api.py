"""`evaluate`: check everything that was asked for, run each task, and store the result."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from budgetlm import __version__
from budgetlm.data.readers.tables import is_table
from budgetlm.errors import UserError, first_line
from budgetlm.evaluation import results
from budgetlm.evaluation.kinds.minimal_pairs import ZeroShotRunner
from budgetlm.evaluation.kinds.word_probe import ProbeRunner
from budgetlm.evaluation.models.base import EvalModel
from budgetlm.evaluation.models.loader import open_model
from budgetlm.evaluation.progress import EvalProgress
from budgetlm.evaluation.protocols import find_protocol
from budgetlm.evaluation.results import EVALUATIONS, Evaluation, Settings, TaskResult
from budgetlm.evaluation.runners.base import TaskRunner
from budgetlm.evaluation.runners.finetune import FineTuningRunner
from budgetlm.evaluation.scores import task_results
from budgetlm.evaluation.tasks.custom import CustomTask, load_custom
from budgetlm.evaluation.tasks.data import TaskData, load_task
from budgetlm.evaluation.tasks.glue_archive import check_target, load_tests, write_archive
from budgetlm.evaluation.tasks.sources import Unreachable
from budgetlm.evaluation.tasks.suites import Suite, Task, find_suite
from budgetlm.io.files import content_hash, write_stored
from budgetlm.recipe.files import Overrides
from budgetlm.runs import is_run
from budgetlm.runtime.hardware import Hardware, choose_hardware

log = logging.getLogger(__name__)

OWN = "own"
FINISHED = "finished"
TINY_WIDTH = 256
"""Below it, an own task gets a higher rate, and a CPU gains nothing from mixed precision."""


class Evaluated(Evaluation):
    """An evaluation, and where its files are. The stored result holds no path."""

    file: Path
    saved_model: Path | None
    archive: Path | None

    def stored(self) -> Evaluation:
        return Evaluation(**self.model_dump(include=set(Evaluation.model_fields)))


def evaluate(
    model: str | Path,
    *,
    suite: str | None = None,
    tasks: str | Sequence[str] | None = None,
    data: str | Path | None = None,
    protocol: str | None = None,
    untrained: bool = False,
    overrides: Overrides = None,
    tokenizer: str | Path | None = None,
    validation: str | Path | None = None,
    text_columns: str | Sequence[str] = (),
    label_column: str = "label",
    label_type: str = "auto",
    encoding: str = "utf-8",
    out: str | Path | None = None,
    save: str | Path | None = None,
    archive: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    **settings: Any,
) -> Evaluated:
    """Fine-tune and score a run, a transformers encoder, or with `untrained` a recipe.

    `data` is a folder with a suite's files, or a table that holds a task of your own. `settings`
    replace the protocol's: `seeds`, `epochs`, `lr` or any other field of `results.Settings`.
    """
    data, validation, out, save, archive = (
        None if path is None else Path(path).expanduser()
        for path in (data, validation, out, save, archive)
    )
    changes = {key: value for key, value in settings.items() if value is not None}
    trains = changes.get("epochs") != 0
    if not trains:
        changes["seeds"] = 1  # with nothing to learn, every seed would score the same
    hardware = choose_hardware(device, precision)
    if data is not None and not data.exists():
        raise UserError(f"--data {data} does not exist. Give a folder of tasks, or a table.")
    text_columns = [text_columns] if isinstance(text_columns, str) else text_columns

    benchmark = None if data and data.is_file() else find_suite(suite or "glue")
    named = find_protocol(protocol or (benchmark.protocol if benchmark else OWN))
    named.resolve(changes)
    failed: dict[str, str] = {}
    if benchmark is None:
        assert data is not None
        _refuse("a table of your own", suite=suite, tasks=tasks, archive=archive)
        _refuse("--epochs 0", save=None if trains else save)
        if not is_table(data):
            raise UserError(f"--data {data} is not a folder or a CSV, TSV, JSONL or parquet file.")
        own = CustomTask(data, validation, text_columns, label_column, label_type, encoding)
        loaded = [load_custom(own, trains)]
        chosen = [loaded[0].task]
    else:
        _refuse(
            "a suite, only to a table given as --data",
            validation=validation,
            save=save,
            text_column=text_columns,
            label_column=label_column != "label",
            label_type=label_type != "auto",
        )
        chosen = _choose(benchmark, tasks, named.tasks.get(benchmark.name), trains)
        if not trains and (frozen := [task.name for task in chosen if not task.is_fine_tuned]):
            raise UserError(f"{frozen[0]} is never fine-tuned, so leave out --epochs 0.")
        if archive:
            _refuse(f"{benchmark.name}, only to glue", archive=benchmark.name != "glue")
            check_target(archive)

    eval_model = open_model(
        model,
        untrained=untrained,
        overrides=overrides,
        tokenizer=tokenizer,
        finished_for=None if trains else chosen,
        needs_encoder=any(task.kind != "pairs" for task in chosen),
        trust_remote_code=trust_remote_code,
    )
    tiny = eval_model.width < TINY_WIDTH
    if benchmark is None and protocol is None and tiny:
        named = find_protocol("own-tiny")
    used = named.resolve(changes)
    if precision == "auto" and (not trains or (tiny and not hardware.is_gpu)):
        hardware = Hardware(hardware.device, "fp32")
    if benchmark:
        loaded, failed = _load(benchmark, chosen, data, trains, tests=archive is not None)
        loaded = _scorable(eval_model, loaded, failed)

    home = Path(model).expanduser()
    folder = out or (home if is_run(home) else Path()) / EVALUATIONS
    identity = [eval_model.info.fingerprint, used.hash, hardware.precision]
    identity += [content_hash([task.name, task.classes, task.text_columns]) for task in chosen]
    identity += [each.fingerprint(split) for each in loaded for split in each.scored]
    subject = benchmark.name if benchmark else chosen[0].name
    stem = f"{'untrained-' * untrained}{subject}-{used.name}-{content_hash(identity)[:8]}"
    if benchmark is None and trains:
        save = save or folder / f"{stem}-model"
    runners = [
        _job(eval_model, d, used.settings, hardware, folder / FINISHED, save) for d in loaded
    ]
    progress = EvalProgress(sum(runner.work() for runner in runners))
    _require_writable(folder / FINISHED, "--out")
    for path, flag in ((save, "--save"), (archive, "--archive")):
        if path:
            _require_writable(path.resolve().parent, flag)

    log.info(
        "Evaluating %s%s on %s under the protocol %s, on %s in %s.",
        *("an untrained " * untrained, eval_model.info.name),
        *(", ".join(each.task.name for each in loaded), used.name),
        *(hardware.name, hardware.precision),
    )
    scores, answers = _run(runners, progress, failed, bool(benchmark and benchmark.is_sample))
    evaluation = Evaluation(
        model=eval_model.info,
        suite=benchmark.name if benchmark else OWN,
        protocol=used,
        average=results.average(scores, failed),
        complete=benchmark is not None and not failed and _is_whole(benchmark, scores, trains),
        tasks=scores,
        failed=failed,
        data_fingerprint=results.data_fingerprint(scores),
        device_name=hardware.name,
        precision=hardware.precision,
        versions={"budgetlm": __version__}
        | {name: version(name) for name in ("torch", "lightning", "transformers")},
    )
    write_stored(file := folder / f"{stem}.json", evaluation)
    if archive and answers:
        write_archive(archive, answers)
    return Evaluated(
        **evaluation.model_dump(),
        file=file,
        saved_model=None if failed else save,
        archive=archive if answers else None,
    )


def check_glue(protocol: str, data: str | Path | None = None) -> None:
    """Fetch and read all that `evaluate` would on GLUE, and raise `UserError` if any is missing."""
    check_tasks("glue", None, protocol, data)


def check_tasks(
    name: str, tasks: Sequence[str] | None, protocol: str, data: str | Path | None
) -> None:
    suite, folder = find_suite(name), None if data is None else Path(data).expanduser()
    if folder is not None and not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that holds the tasks.")
    for task in _choose(suite, tasks, find_protocol(protocol).tasks.get(suite.name), trains=True):
        load_task(suite, task, folder)


def _refuse(where: str, **given: object) -> None:
    for name, value in given.items():
        if value:
            raise UserError(f"--{name.replace('_', '-')} does not apply to {where}. Leave it out.")


def _choose(
    suite: Suite, names: str | Sequence[str] | None, usual: Sequence[str] | None, trains: bool
) -> list[Task]:
    if names is not None:
        return suite.select(names.split(",") if isinstance(names, str) else names)
    if not trains and len(suite.tasks) > 1:
        raise UserError("With --epochs 0, name the task that the model knows: --tasks sst2.")
    return suite.select(usual) if usual else list(suite.tasks)


def _load(
    suite: Suite, tasks: Sequence[Task], data: Path | None, trains: bool, tests: bool
) -> tuple[list[TaskData], dict[str, str]]:
    """Every task is read before any is trained on, so that bad data shows at once."""
    loaded, failed = [], {}
    if data is None:
        log.info("Fetching %s.", ", ".join(task.name for task in tasks))
    for task in tasks:
        try:
            loaded.append(load_task(suite, task, data, trains))
        except UserError as error:
            if isinstance(error, Unreachable) and not loaded:
                raise
            failed[task.name] = str(error)
    if not loaded:
        raise UserError(next(iter(failed.values())))
    for each in loaded if tests else ():
        each.tests = load_tests(each.task, data)
    for name, cause in failed.items():
        log.warning("%s is left out, so there will be no average. %s", name, cause)
    return loaded, failed


def _scorable(
    eval_model: EvalModel, loaded: list[TaskData], failed: dict[str, str]
) -> list[TaskData]:
    """Leave out minimal pairs at once if the model has no head to score them with."""
    others = [each for each in loaded if each.task.kind != "pairs"]
    if len(others) == len(loaded):
        return loaded
    try:
        eval_model.scorer()
    except UserError as error:
        if not others:
            raise
        for name in (each.task.name for each in loaded if each.task.kind == "pairs"):
            failed[name] = str(error)
            log.warning("%s is left out, so there will be no average. %s", name, error)
        return others
    return loaded


def _job(
    eval_model: EvalModel,
    data: TaskData,
    settings: Settings,
    hardware: Hardware,
    store: Path,
    save: Path | None,
) -> TaskRunner:
    if data.task.is_fine_tuned:
        return FineTuningRunner(eval_model, data, settings, hardware, store, save)
    kind = ProbeRunner if data.task.kind == "words" else ZeroShotRunner
    return kind(eval_model, data, settings, hardware, store)


def _require_writable(folder: Path, flag: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Change {flag}.") from None


def _run(
    runners: list[TaskRunner], progress: EvalProgress, failed: dict[str, str], with_tfidf: bool
) -> tuple[dict[str, TaskResult], dict[str, list[tuple[str, str]]]]:
    """Each split's result and each test file's answers. A task that raises joins `failed`."""
    scores: dict[str, TaskResult] = {}
    answers = {}
    while runners:
        runner = runners.pop(0)  # so that a finished task's tokens are freed
        name, after = runner.data.task.name, progress.left - runner.work()
        try:
            seed_results = runner.run(progress)
        except (KeyboardInterrupt, SystemExit):
            log.warning("Interrupted. The same command goes on from the last finished seed.")
            raise
        except Exception as error:  # running out of memory on one task must not lose the others
            cause = f"{type(error).__name__}: {first_line(error)}"
            failed[name] = str(error) if isinstance(error, UserError) else cause
            log.warning("%s failed, so there will be no average. %s", name, failed[name])
            log.debug("The traceback:", exc_info=True)
        else:
            scores |= task_results(runner.data, seed_results, runner.settings, with_tfidf)
            for stem, rows in runner.data.tests.items():
                answers[stem] = list(zip(rows.indexes, seed_results[0].tests[stem], strict=True))
        progress.left = after
    return scores, answers


def _is_whole(suite: Suite, scores: Mapping[str, TaskResult], trains: bool) -> bool:
    counted = [s.key or task.name for task in suite.tasks for s in task.scored if s.averaged]
    return all(
        (result := scores.get(name))
        and result.complete
        and (result.trained_rows == result.train_rows or suite.is_sample or not trains)
        for name in counted
    )
