"""The zip file of test answers that GLUE's website takes."""

import logging
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.data import Rows, collect
from budgetlm.evaluation.tasks.sources import MissingSplit, rows_of
from budgetlm.evaluation.tasks.suites import DIAGNOSTIC, SUITES, Task
from budgetlm.io.files import replacing

log = logging.getLogger(__name__)

_GLUE = SUITES["glue"]
_OFFICIAL_ROWS = {test.key: test.rows for task in (*_GLUE.tasks, DIAGNOSTIC) for test in task.tests}
_ANSWERED_BY_NAME = ("mnli", "qnli", "rte")


def check_target(path: Path) -> None:
    """Refuse a path that cannot be the archive, before any fine-tuning."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise UserError(f"--archive {path} must name a .zip file, such as glue-test.zip.")
    if not path.parent.is_dir():
        raise UserError(f"--archive {path}: there is no folder {path.parent}. Create it first.")


def load_tests(task: Task, data: Path | None) -> dict[str, Rows]:
    """Read the unlabelled rows that a model fine-tuned on `task` answers, by their file's stem."""
    tests = {}
    for source in (task, DIAGNOSTIC) if task.name == "mnli" else (task,):
        for split in source.tests:
            try:
                located = rows_of(_GLUE, source, split.name, data)
            except MissingSplit as error:
                if source is DIAGNOSTIC:
                    continue
                raise UserError(f"--archive needs {task.name}'s test rows. {error}") from None
            tests[split.key] = collect(source, split.name, located, labelled=False)
    return tests


def spell(task: Task, answer: Any) -> str:
    """Write an answer as GLUE's website expects it."""
    if task.name == "stsb":
        return f"{min(5.0, max(0.0, answer)) if math.isfinite(answer) else 0.0:.3f}"
    return task.classes[answer] if task.name in _ANSWERED_BY_NAME else str(answer)


def write_archive(path: Path, answers: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    """Write each test file's (index, answer) pairs, and warn if the archive is incomplete."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for stem, pairs in answers.items():
            lines = ["index\tprediction", *("\t".join(pair) for pair in pairs)]
            archive.writestr(f"{stem}.tsv", "\n".join(lines) + "\n")
    if short := [stem for stem, n in _OFFICIAL_ROWS.items() if len(answers.get(stem, ())) != n]:
        log.warning(
            "GLUE's website will refuse %s: it lacks all or some rows of %s.",
            path,
            ", ".join(short),
        )
