"""The files of a user's own task, and reading them as tables of texts with one label a row."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from budgetlm.data.readers.columns import matches
from budgetlm.data.readers.tables import MissingColumn, Skipped, column_names, is_table, read_table
from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.data import Rows
from budgetlm.evaluation.tasks.examples import BrokenRow, Example
from budgetlm.evaluation.tasks.labels import LabelColumn, Labels

log = logging.getLogger(__name__)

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


class CustomRows(NamedTuple):
    """What a kind of task has read from a user's files."""

    splits: list[Rows]
    """The examples of each of `CustomTask.files`."""
    text_columns: tuple[str, ...] = ("text",)
    """The names of an example's texts, which `predict` looks for in a table."""
    classes: tuple[str, ...] = ()


class _Table(NamedTuple):
    path: Path
    rows: list[tuple[int, tuple[str, ...], str]]
    """Each row's line, texts and label."""
    skipped: Skipped


@dataclass(frozen=True)
class CustomTask:
    """Where a user's own task is, and what the user said about its layout."""

    file: Path
    validation: Path | None = None
    text_columns: Sequence[str] = ()
    label_column: str = "label"
    label_type: str = "auto"
    """The name of a kind of task, or `auto`."""
    encoding: str = "utf-8"

    @property
    def files(self) -> list[Path]:
        """The training file, and then the validation file if there is one."""
        return [path for path in (self.file, self.validation) if path]

    @cached_property
    def label_column_values(self) -> LabelColumn:
        """The labels of all the files, read as tables."""
        return LabelColumn(
            [(f"{t.path}, line {line}", label) for t in self._tables for line, _, label in t.rows]
        )

    def labelled(self, labels: Labels) -> CustomRows:
        """Turn the tables into examples, skipping the rows whose label has no meaning."""
        splits = [_examples(table, labels) for table in self._tables]
        return CustomRows(splits, self._text_columns, labels.classes)

    @cached_property
    def _tables(self) -> list[_Table]:
        if not is_table(self.file):
            raise UserError(
                f"--data {self.file} is not a folder or a CSV, TSV, JSONL or parquet file."
            )
        return [self._read(path) for path in self.files]

    @cached_property
    def _text_columns(self) -> tuple[str, ...]:
        label, given = self.label_column, self.text_columns
        if len(given) > 2:
            raise UserError("A task has one or two text columns. Give --text-column at most twice.")
        if matches(label, given):
            raise UserError(f"{label} is both the text and the label. Name another column.")
        if given:
            return tuple(given)
        names = column_names(self.file, self.encoding)
        for usual in _USUAL_TEXT_COLUMNS:
            if all(matches(column, names) for column in usual):
                return usual
        others = [name for name in names if name and not matches(label, [name])]
        if len(others) == 1 and len(names) > 1:
            return (others[0],)
        if not names:
            raise UserError(f"{self.file} is empty. It needs a header and labelled rows.")
        raise UserError(
            f"Name the columns of {self.file} with --text-column (twice for a pair) and "
            f"--label-column. Its header has: {', '.join(repr(name[:40]) for name in names[:12])}."
        )

    def _read(self, path: Path) -> _Table:
        rows, skipped, wanted = [], Skipped(), [*self._text_columns, self.label_column]
        try:
            for line, cells in read_table(path, wanted, encoding=self.encoding, skipped=skipped):
                *texts, label = (cell.strip() for cell in cells)
                if [cell.casefold() for cell in (*texts, label)] == [w.casefold() for w in wanted]:
                    skipped.add(path, line, "it repeats the header")
                elif label and any(texts):
                    rows.append((line, tuple(texts), label))
                else:
                    skipped.add(path, line, "it has no text" if label else "it has no label")
        except MissingColumn as error:
            raise UserError(f"{error} Name them with --text-column and --label-column.") from None
        return _Table(path, rows, skipped)


def _examples(table: _Table, labels: Labels) -> Rows:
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
