"""A user's own task, from a table of one or two text columns and a label."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from budgetlm.data.readers.columns import matches
from budgetlm.data.readers.tables import MissingColumn, Skipped, column_names, read_table
from budgetlm.errors import UserError, suggest
from budgetlm.evaluation.tasks.data import Rows, TaskData
from budgetlm.evaluation.tasks.examples import BrokenRow, Example, columns
from budgetlm.evaluation.tasks.labels import LABEL_TYPES, Labels, interpret
from budgetlm.evaluation.tasks.suites import Split, Task
from budgetlm.io.files import content_hash

log = logging.getLogger(__name__)

MIN_ROWS = 10
HELD_OUT_SHARE = 0.2
_CLASS_METRICS = ("accuracy", "macro_f1", "matthews")
_NUMBER_METRICS = ("pearson", "spearman")
_USUAL_TEXT_COLUMNS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text",),
    ("sentence",),
)


@dataclass(frozen=True)
class CustomTask:
    file: Path
    validation: Path | None = None
    text_columns: Sequence[str] = ()
    label_column: str = "label"
    label_type: str = "auto"
    encoding: str = "utf-8"


@dataclass
class _Table:
    path: Path
    rows: list[tuple[int, tuple[str, ...], str]]
    """Each row's line, texts and label."""
    skipped: Skipped


def load_custom(own: CustomTask, needs_train: bool = True) -> TaskData:
    """With no training to do, the whole file is scored."""
    if own.label_type not in LABEL_TYPES:
        raise UserError(f"No label type {own.label_type}. {suggest(own.label_type, LABEL_TYPES)}")
    texts = _text_columns(own)
    tables = [_read(own, path, texts) for path in (own.file, own.validation) if path]
    located = [(f"{t.path}, line {line}", label) for t in tables for line, _, label in t.rows]
    labels = interpret(located, own.label_type)
    train, *given = (_labelled(table, labels) for table in tables)
    if given:
        split, scored = "validation", given[0]
    elif needs_train:
        split, scored = "held_out", _hold_out(own.file, train, bool(labels.classes))
    else:
        split, scored, train = "all", train, Rows([])
    if needs_train and len({example.label for example in train.examples}) < 2:
        raise UserError(f"Every row of {own.file} has the same label. Check --label-column.")
    metric, *also = _CLASS_METRICS if labels.classes else _NUMBER_METRICS
    task = Task(
        own.file.name.partition(".")[0] or "task",
        columns(*texts),
        labels.classes,
        metric,
        None,
        (Split(split, None),),
        also=tuple(also),
        kind="classes" if labels.classes else "number",
        text_columns=texts,
    )
    _describe(task, train.examples, scored.examples)
    return TaskData(task, train, {split: scored})


def _text_columns(own: CustomTask) -> tuple[str, ...]:
    if len(own.text_columns) > 2:
        raise UserError("A task has one or two text columns. Give --text-column at most twice.")
    if matches(own.label_column, own.text_columns):
        raise UserError(f"{own.label_column} is both the text and the label. Name another column.")
    if own.text_columns:
        return tuple(own.text_columns)
    names = column_names(own.file, own.encoding)
    for usual in _USUAL_TEXT_COLUMNS:
        if all(matches(column, names) for column in usual):
            return usual
    others = [name for name in names if name and not matches(own.label_column, [name])]
    if len(others) == 1 and len(names) > 1:
        return (others[0],)
    if not names:
        raise UserError(f"{own.file} is empty. It needs a header and labelled rows.")
    raise UserError(
        f"Name the columns of {own.file} with --text-column (twice for a pair) and "
        f"--label-column. Its header has: {', '.join(repr(name[:40]) for name in names[:12])}."
    )


def _read(own: CustomTask, path: Path, texts: Sequence[str]) -> _Table:
    table = _Table(path, [], Skipped())
    wanted = [*texts, own.label_column]
    try:
        for line, cells in read_table(path, wanted, encoding=own.encoding, skipped=table.skipped):
            *found, label = (cell.strip() for cell in cells)
            if [cell.casefold() for cell in (*found, label)] == [w.casefold() for w in wanted]:
                table.skipped.add(path, line, "it repeats the header")
            elif label and any(found):
                table.rows.append((line, tuple(found), label))
            else:
                table.skipped.add(path, line, "it has no text" if label else "it has no label")
    except MissingColumn as error:
        raise UserError(f"{error} Name them with --text-column and --label-column.") from None
    return table


def _labelled(table: _Table, labels: Labels) -> Rows:
    examples = []
    for line, texts, label in table.rows:
        try:
            examples.append(Example(texts, labels.read(label)))
        except BrokenRow as error:
            table.skipped.add(table.path, line, str(error))
    if table.skipped.count:
        log.warning("%s", table.skipped)
    if not examples:
        raise UserError(f"{table.path} has no row with both a text and a label.")
    return Rows(examples, table.skipped.count)


def _hold_out(path: Path, rows: Rows, by_class: bool) -> Rows:
    """Move a share of each class out of `rows`. Equal texts stay on one side."""
    copies = defaultdict(list)
    for example in rows.examples:
        copies[_wording(example)].append(example)
    strata = defaultdict(list)
    for texts in sorted(copies, key=content_hash):
        strata[min(each.label for each in copies[texts]) if by_class else 0].append(texts)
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


def _describe(task: Task, train: Sequence[Example], scored: Sequence[Example]) -> None:
    counts = Counter(example.label for example in (*train, *scored))
    if task.classes:
        shown = [f"{task.classes[label][:40]!r} ({n:,})" for label, n in counts.most_common(12)]
        meaning = f"{len(counts)} classes: {', '.join(shown)}{', ...' * (len(counts) > 12)}"
    else:
        meaning = f"numbers from {min(counts):g} to {max(counts):g}"
    log.info(
        "%s: %s rows to train on and %s to score, with the text in %s. The labels are %s.",
        *(task.name, f"{len(train):,}", f"{len(scored):,}", " and ".join(task.text_columns)),
        meaning,
    )
    if train and task.classes and (unseen := counts.keys() - {each.label for each in train}):
        names = ", ".join(repr(task.classes[label][:40]) for label in sorted(unseen)[:12])
        log.warning("No training row has the label %s, so those rows will be missed.", names)
