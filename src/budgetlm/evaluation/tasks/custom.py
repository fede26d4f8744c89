"""A user's own task: finding its kind, and splitting its rows into training and scored ones."""

import logging
import unicodedata
from collections import defaultdict
from pathlib import Path

from budgetlm.errors import UserError, suggest
from budgetlm.evaluation.kinds import KINDS
from budgetlm.evaluation.kinds.base import TaskKind
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.data import Rows, TaskData
from budgetlm.evaluation.tasks.examples import Example, columns
from budgetlm.evaluation.tasks.suites import HELD_OUT, Split, Task
from budgetlm.io.files import content_hash

log = logging.getLogger(__name__)

MIN_ROWS = 10
HELD_OUT_SHARE = 0.2


def load_custom(
    source: CustomTask, needs_train: bool = True, metric: str | None = None
) -> TaskData:
    """Read a user's task. With no training to do and no validation file, every row is scored."""
    kind, found = _read(source)
    if (metric := metric or kind.custom_metrics[0]) not in kind.custom_metrics:
        raise UserError(f"This task has no metric {metric}. {suggest(metric, kind.custom_metrics)}")
    train, *given = found.splits
    if given:
        split, scored = "validation", given[0]
    elif needs_train:
        split, scored = HELD_OUT, _hold_out(source.file, train, kind)
    else:
        split, scored, train = "all", train, Rows([])
    if needs_train and len({example.label for example in train.examples}) < 2:
        raise UserError(f"Every row of {source.file} has the same label. Check --label-column.")
    task = Task(
        source.file.name.partition(".")[0] or "task",
        columns(*found.text_columns),
        found.classes,
        metric,
        None,
        (Split(split, None),),
        also=tuple(name for name in kind.custom_metrics if name != metric),
        kind_name=kind.name,
        text_columns=found.text_columns,
    )
    log.info(
        "%s: %s rows to train on and %s to score, with the text in %s. The labels are %s.",
        *(task.name, f"{len(train.examples):,}", f"{len(scored.examples):,}"),
        " and ".join(task.text_columns),
        kind.describe_labels(task, train.examples, scored.examples),
    )
    return TaskData(task, train, {split: scored})


def _read(source: CustomTask) -> tuple[TaskKind, CustomRows]:
    readers = [kind for kind in reversed(KINDS.values()) if kind.custom_metrics]
    wanted, choices = source.label_type, ["auto", *(kind.name for kind in readers)]
    if wanted not in choices:
        raise UserError(f"No label type {wanted}. {suggest(wanted, choices)}")
    if source.label_separator is not None:
        if wanted not in ("auto", "labels") or not source.label_separator:
            raise UserError("--label-separator takes a sign such as '|', and no --label-type.")
        wanted = "labels"
    for kind in readers:
        if wanted in ("auto", kind.name) and (found := kind.read_custom(source)):
            return kind, found
    raise UserError(f"{source.file} holds no labels of the type {wanted}. Change --label-type.")


def _hold_out(path: Path, rows: Rows, kind: TaskKind) -> Rows:
    """Move a share of each stratum, such as a class, out of `rows`. Equal texts stay together."""
    copies = defaultdict(list)
    for example in rows.examples:
        copies[_wording(example)].append(example)
    strata = defaultdict(list)
    for texts in sorted(copies, key=content_hash):
        strata[min(map(kind.stratum, copies[texts]))].append(texts)
    held = {t for texts in strata.values() for t in texts[: round(len(texts) * HELD_OUT_SHARE)]}
    if len(copies) < MIN_ROWS or not held:
        raise UserError(
            f"{path} has {len(copies)} different labelled texts, too few to hold some out. "
            f"Give at least {MIN_ROWS} and 3 of a class, or add --validation FILE."
        )
    scored = Rows([example for example in rows.examples if _wording(example) in held])
    rows.examples = [example for example in rows.examples if _wording(example) not in held]
    return scored


def _wording(example: Example) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFKC", text) for text in example.texts)
