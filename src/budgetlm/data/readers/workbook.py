"""Excel workbooks. The table is on the first sheet whose header has the wanted columns."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from budgetlm.data.readers.columns import TableRow, WholeTable, locate, matches
from budgetlm.data.readers.skipped import Skipped
from budgetlm.errors import UserError, first_line

HEADER_WITHIN_ROWS = 50


def names(path: Path, encoding: str) -> list[str]:
    with _opened(path) as book:
        return [name.strip() for name in _header(book, ())[2]]


def rows(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> Iterator[TableRow]:
    table = whole(path, columns, encoding, skipped)
    places = locate(path, columns, table.names) if table.names else []
    for line, cells in table.rows:
        yield TableRow(line, tuple(cells[place] for place in places))


def whole(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> WholeTable:
    with _opened(path) as book:
        sheet, header_line, header = _header(book, columns)
        wanted = columns or [name for name in header if name]
        for other in (each for each in book.worksheets if each is not sheet):
            heads = islice(_rows_of(other), HEADER_WITHIN_ROWS)
            if any(all(matches(name, cells) for name in wanted) for _, cells in heads):
                skipped.doubt(
                    f"{path}, sheet {other.title!r}",
                    f"it has the same columns, but only {sheet.title!r} is read. To use its rows, "
                    "move them there.",
                )
        found = [(line, cells) for line, cells in _rows_of(sheet) if line > header_line]
    width = max([len(header), *(len(cells) for _, cells in found)])
    padded = ((line, cells + [""] * (width - len(cells))) for line, cells in found)
    return WholeTable(header + [""] * (width - len(header)), padded)


def _header(book: Any, columns: Sequence[str]) -> tuple[Any, int, list[str]]:
    """Find the first row with these names or usual ones, or else the first of several cells."""
    heads = [
        (sheet, line, cells)
        for sheet in book.worksheets
        for line, cells in islice(_rows_of(sheet), HEADER_WITHIN_ROWS)
    ]
    named = [head for head in heads if columns and all(matches(c, head[2]) for c in columns)]
    usual = [head for head in heads if matches("text", head[2]) or matches("label", head[2])]
    wide = [head for head in heads if head[0] is heads[0][0] and sum(map(bool, head[2])) > 1]
    return (named or usual or wide or heads or [(book.worksheets[0], 0, [])])[0]


def _rows_of(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_text(value) for value in values]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, str):
        from openpyxl.utils.escape import unescape

        return unescape(value).replace("\r\n", "\n")
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl  # slow to import

    try:
        with (
            warnings.catch_warnings(
                action="ignore"
            ),  # of styles and other things that are not read
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            yield book
    except Exception as error:  # the zip and XML libraries beneath it share no base class
        raise UserError(
            f"Cannot read {path} as a workbook ({first_line(error)}). Save it again as .xlsx "
            "without a password, or as .csv."
        ) from None
