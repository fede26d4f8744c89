"""Users' tables, in any format, as rows of text.

Every cell is text as it was written (`NA` and `007` stay so) and a missing value is empty.
Column names match in any case. Blank rows are passed over; broken ones are counted in `Skipped`.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from types import ModuleType

from budgetlm.data.readers import columnar, delimited, jsonrows, workbook
from budgetlm.data.readers.columns import MissingColumn, TableRow, WholeTable
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import format_suffix
from budgetlm.errors import UserError

__all__ = [
    "MissingColumn",
    "Skipped",
    "TableRow",
    "class_names",
    "column_names",
    "is_table",
    "read_table",
    "read_table_from",
    "read_whole",
]

READERS = {
    ".csv": delimited,
    ".tsv": delimited,
    ".json": jsonrows,
    ".jsonl": jsonrows,
    ".ndjson": jsonrows,
    ".parquet": columnar,
    ".arrow": columnar,
    ".xlsx": workbook,
}


def is_table(path: Path) -> bool:
    return format_suffix(path) in READERS


def read_table(
    path: Path | str, columns: Sequence[str], *, encoding: str = "utf-8", skipped: Skipped
) -> Iterator[TableRow]:
    """Stream the wanted columns. One that the table lacks raises `MissingColumn`."""
    return _reader(Path(path)).rows(Path(path), columns, encoding, skipped)


def read_table_from(
    path: Path, columns: Sequence[str], encoding: str, skipped: Skipped, row: int, line: int
) -> Iterator[TableRow]:
    """Stream a table from a row that it gave before: the one after `row` others, at `line`.

    Nothing before that is added to `skipped`. CSV and JSON arrays must be parsed up to there.
    """
    reader = _reader(path)
    if reader is columnar:
        return columnar.rows(path, columns, encoding, skipped, row)
    if reader is jsonrows and jsonrows.has_lines(path, encoding):
        return jsonrows.rows(path, columns, encoding, skipped, line)
    rows = read_table(path, columns, encoding=encoding, skipped=skipped)
    counted = skipped.count, list(skipped.examples), list(skipped.doubts)
    first = list(islice(rows, row, row + 1))
    skipped.count, skipped.examples, skipped.doubts = counted
    return chain(first, rows)


def read_whole(
    path: Path, columns: Sequence[str], *, encoding: str = "utf-8", skipped: Skipped
) -> WholeTable:
    """Read every column, with lists and numbers as they are. `columns` help to find the header."""
    return _reader(path).whole(path, columns, encoding, skipped)


def class_names(path: Path, column: str) -> dict[str, str]:
    """Return the names that a file gives to the numbers in a column of lists, if it gives any."""
    return columnar.class_names(path, column) if _reader(path) is columnar else {}


def column_names(path: Path | str, encoding: str = "utf-8") -> list[str]:
    return _reader(Path(path)).names(Path(path), encoding)


def _reader(path: Path) -> ModuleType:
    if not is_table(path):
        raise UserError(f"{path} is not a table. Save it as one of: {', '.join(READERS)}.")
    return READERS[format_suffix(path)]
