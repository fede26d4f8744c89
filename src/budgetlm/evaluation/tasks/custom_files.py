"""The files of a user's own task, and reading them as tables of labelled texts."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from budgetlm.data.readers.columns import cell_text, locate, matches
from budgetlm.data.readers.tables import (
    MissingColumn,
    Skipped,
    class_names,
    column_names,
    is_table,
    read_table,
    read_whole,
)
from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.data import Rows
from budgetlm.evaluation.tasks.examples import BrokenRow, Example
from budgetlm.evaluation.tasks.labels import LabelColumn, Labels, label_names
from budgetlm.evaluation.tasks.lists import SAMPLE_ROWS, as_list, first_of, list_columns
from budgetlm.evaluation.tasks.tagged import TaggedFile, read_tagged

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
_ID_NAME = re.compile(
    r"[a-z]Id$|(?i:(^|[\W_])(u?u?id|guid|idx|index|key|row|no|nr|number|file(name)?|path|url)$)"
)
_ID = re.compile(r"[\d\W]+|[A-Za-z]{1,12}[-_#]?\d[\d-]*|(?=.*\d)[\da-fA-F-]{8,}")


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
    label_separator: str | None = None
    """What stands between the labels of a row that has several."""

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
    def tagged(self) -> list[TaggedFile] | None:
        """The files as sentences with a tag for each word, or None if they are other tables."""
        return read_tagged(self, insist=self.label_type != "auto")

    @property
    def has_label_lists(self) -> bool:
        """Whether the table's label column holds lists."""
        lists = list_columns(self.file, self.encoding) if is_table(self.file) else []
        return bool(matches(self._labels_column, lists))

    def with_label_lists(self) -> CustomRows:
        """Read tables whose rows have any number of labels. An empty cell means none."""
        tables = [self._read_lists(path) for path in self.files]
        labels = label_names(
            Counter(n for _, rows, _ in tables for _, names in rows for n in names)
        )
        if not labels.classes:
            raise UserError(f"No row of {self.file} has a label. Check --label-column.")
        splits = []
        for path, rows, skipped in tables:
            examples = [Example(t, tuple(sorted(set(map(labels.read, n))))) for t, n in rows]
            require_rows(path, examples, skipped)
            splits.append(Rows(examples, skipped.count))
        return CustomRows(splits, self._text_columns, labels.classes)

    def _read_lists(
        self, path: Path
    ) -> tuple[Path, list[tuple[tuple[str, ...], list[str]]], Skipped]:
        rows, skipped, wanted = [], Skipped(), [*self._text_columns, self._labels_column]
        try:
            table = read_whole(path, wanted, encoding=self.encoding, skipped=skipped)
            *text_places, place = locate(path, wanted, table.names)
        except MissingColumn as error:
            raise UserError(f"{error} Name them with --text-column and --label-column.") from None
        numbered = class_names(path, table.names[place])
        for line, values in table.rows:
            texts = tuple(cell_text(values[at]).strip() for at in text_places)
            if (names := self._label_list(values[place], f"{path}, line {line}")) is None:
                skipped.add(path, line, "it has no list of labels")
            elif [cell.casefold() for cell in (*texts, *names)] == [w.casefold() for w in wanted]:
                skipped.add(path, line, "it repeats the header")
            elif any(texts):
                rows.append((texts, [numbered.get(name, name) for name in names]))
            else:
                skipped.add(path, line, "it has no text")
        return path, rows, skipped

    def _label_list(self, value: object, place: str) -> list[str] | None:
        if value is None or ((names := as_list(value)) is None and isinstance(value, list | dict)):
            return None
        if names is None:
            text, mark = cell_text(value), self.label_separator
            if not mark and (marks := [each for each in "|;," if each in text]):
                raise UserError(
                    f"{place}: the label {text[:40]!r} may be several. Add --label-separator "
                    f"'{marks[0]}', or name another separator if it is one label."
                )
            names = text.split(mark) if mark else [text]
        return [name.strip() for name in names if name.strip()]

    @cached_property
    def _labels_column(self) -> str:
        """The label column, whose usual name may be in the plural."""
        if self.label_column != "label" or not is_table(self.file):
            return self.label_column
        return first_of(("label", "labels"), column_names(self.file, self.encoding)) or "label"

    @cached_property
    def _tables(self) -> list[_Table]:
        return [self._read(path) for path in self.files]

    @cached_property
    def _text_columns(self) -> tuple[str, ...]:
        if not is_table(self.file):
            raise UserError(
                f"--data {self.file} is not a folder or a CSV, TSV, JSONL, parquet or .xlsx file."
            )
        label, given = self._labels_column, self.text_columns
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
            self._refuse_ids(others[0])
            return (others[0],)
        if not names:
            raise UserError(f"{self.file} is empty. It needs a header and labelled rows.")
        raise UserError(
            f"Name the columns of {self.file} with --text-column (twice for a pair) and "
            f"--label-column. Its header has: {', '.join(repr(name[:40]) for name in names[:12])}."
        )

    def _refuse_ids(self, column: str) -> None:
        """Refuse to guess that a column is the text if its name or its cells are those of ids."""
        rows = read_table(self.file, [column], encoding=self.encoding, skipped=Skipped())
        cells = [cell for row in islice(rows, SAMPLE_ROWS) if (cell := row.cells[0].strip())]
        is_words = 2 * sum(" " in cell for cell in cells) > len(cells)
        are_ids = 2 * sum(bool(_ID.fullmatch(cell)) for cell in cells) > len(cells)
        if are_ids or (_ID_NAME.search(column) and not is_words):
            raise UserError(
                f"{self.file} has no column of text: {column[:40]!r} seems to hold ids or numbers. "
                f"Add the texts or, if it does hold them, give --text-column {shlex.quote(column)}."
            )

    def _read(self, path: Path) -> _Table:
        rows, skipped, wanted = [], Skipped(), [*self._text_columns, self._labels_column]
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
    require_rows(table.path, examples, table.skipped)
    return Rows(examples, table.skipped.count)


def require_rows(path: Path, examples: Sequence[Example], skipped: Skipped) -> None:
    """Report a file's skipped rows, and refuse it if there are no others."""
    skipped.report()
    if not examples:
        raise UserError(f"{path} has no row with both a text and a label.")
