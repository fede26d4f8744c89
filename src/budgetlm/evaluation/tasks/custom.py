"""A user's own task: finding its kind, and splitting its rows into training and scored ones."""

import logging
import unicodedata
from collections import defaultdict
from pathlib import Path

from budgetlm.data.wording import wording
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
    shared = 0
    if given:
        split, scored = "validation", given[0]
        shared = _leave_out_shared(source, train, scored) if needs_train else 0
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
    return TaskData(task, train, {split: scored}, shared_rows=shared)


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


def _leave_out_shared(source: CustomTask, train: Rows, scored: Rows) -> int:
    """Make sure that no scored text is trained on, and return how many rows that costs."""
    both = set(map(_wording, train.examples)) & set(map(_wording, scored.examples))
    if not both:
        return 0
    only_train, only_scored = (
        [example for example in rows.examples if _wording(example) not in both]
        for rows in (train, scored)
    )
    shared = len(scored.examples) - len(only_scored)
    cause = (
        f"{shared:,} of the {len(scored.examples):,} rows of {source.validation} "
        f"{'is' if shared == 1 else 'are'} also in {source.file}"
    )
    if len(only_scored) >= min(MIN_ROWS, shared):
        log.warning("%s, and so left out of the score.", cause)
        scored.examples = only_scored
        return shared
    # The validation file is a part of the other, so it was meant to be held out of it.
    if len({example.label for example in only_train}) < 2:
        raise UserError(
            f"{cause}, which leaves too little to train on. Give --validation other rows, or "
            "leave it out to have some held out."
        )
    left_out, train.examples = len(train.examples) - len(only_train), only_train
    log.warning("%s, so their %s copies there are left out of training.", cause, f"{left_out:,}")
    return left_out


def _hold_out(path: Path, rows: Rows, kind: TaskKind) -> Rows:
    """Move a share of each stratum, such as a class, out of `rows`. Copies stay together."""
    copies = defaultdict(list)
    for example in rows.examples:
        copies[_wording(example)].append(example)
    strata = defaultdict(list)
    for texts in sorted(copies, key=lambda texts: min(map(_dice, copies[texts]))):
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


def _wording(example: Example) -> tuple[bytes, ...]:
    return tuple(map(wording, example.texts))


def _dice(example: Example) -> str:
    return content_hash([unicodedata.normalize("NFKC", text) for text in example.texts])
