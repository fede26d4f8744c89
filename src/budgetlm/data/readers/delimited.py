"""CSV and TSV, as spreadsheets save them and as scripts write them.

Cells are parsed by the standard library. This module finds the header and the delimiter, and
goes back over the lines of a broken row so that a stray quote costs that row alone.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from budgetlm.data.readers.columns import TableRow, WholeTable, locate, matches
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import MAX_RECORD_CHARS, format_suffix, read_lines

HEADER_WITHIN_LINES = 50
_UNUSED_DELIMITER = "\x1f"
_Line = tuple[int, str]


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def names(path: Path, encoding: str) -> list[str]:
    return [name.strip() for name in _header(path, encoding, ()).names]


def rows(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> Iterator[TableRow]:
    header = _header(path, encoding, columns)
    if header.names:
        places = locate(path, columns, header.names)
        for line, cells in _rows(path, header, places, encoding, skipped):
            yield TableRow(line, tuple(cells[place] for place in places))


def whole(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> WholeTable:
    header = _header(path, encoding, columns)
    if not (width := len(header.names)):
        return WholeTable([], iter(()))
    found = _rows(path, header, locate(path, columns, header.names), encoding, skipped)
    return WholeTable(header.names, ((n, (cells + [""] * width)[:width]) for n, cells in found))


def _rows(
    path: Path, header: _Header, places: list[int], encoding: str, skipped: Skipped
) -> Iterator[tuple[int, list[str]]]:
    width, needed = len(header.names), max(places, default=0) + 1
    lines = read_lines(path, encoding)
    above = _records(iter(list(islice(lines, header.line - 1))), header.delimiter, None)
    lost = [line for line, cells, _ in above if cells and _extent(cells) >= width]
    if len(lost) > (1 if width > 1 else 3):  # fewer are likely to be a title
        skipped.doubt(
            f"{path}, lines {lost[0]} to {lost[-1]}",
            f"these stand above the header on line {header.line}, and are not read. If they are "
            "rows, move the header to the top.",
        )
    # Under a header without a delimiter, a comma at the end of a row is part of its text.
    delimiter = header.delimiter if header.delimiter in next(lines)[1] else _UNUSED_DELIMITER
    for line, cells, taken in _records(lines, delimiter, width):
        if _look_like_rows(taken, delimiter, width):
            skipped.doubt(
                f"{path}, lines {line} to {taken[-1][0]}",
                f"quotes make these {len(taken):,} lines one row, though they look like rows of "
                'their own. If they are, put that text in quotes and write each " in it as "".',
            )
        if cells is None:
            skipped.add(path, line, "a quote is out of place or never closed")
        elif not (extent := _extent(cells)):
            continue
        elif extent > width or len(cells) < needed:
            skipped.add(path, line, f"{len(cells)} cells, but the header has {width}")
        else:
            yield line, cells


def _look_like_rows(taken: Sequence[_Line], delimiter: str, width: int) -> bool:
    """Say whether the lines of one valid record may be rows that two stray quotes have joined."""
    if len(taken) < 2:
        return False
    lines = [text.rstrip() for _, text in taken if text.strip()]
    if width == 1:  # the only sign is a closing quote that is an inch mark
        return bool(re.search(r'(?<!\d)\d{1,3}"$', lines[-1]))
    # In prose a space follows a comma. Where one pads the cells too, it takes more lines to tell.
    tight = sum(len(re.findall(f"{re.escape(delimiter)}(?=[^ ])", t)) >= width - 1 for t in lines)
    even = sum(text.count(delimiter) == width - 1 for text in lines)
    opens_a_row = lines[0].count(delimiter) >= width - 1
    return opens_a_row and (tight > max(1, len(lines) / 2) or even >= max(4, 0.9 * len(lines)))


def _extent(cells: Sequence[str]) -> int:
    """Count the cells, without the empty ones that spreadsheets leave at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _header(path: Path, encoding: str, columns: Sequence[str]) -> _Header:
    """Find the first row that names the wanted columns, or else the likeliest header."""
    head = list(islice(read_lines(path, encoding), HEADER_WITHIN_LINES))
    delimiters = "\t,;|" if format_suffix(path) == ".tsv" else ",;\t|"
    tables = [
        [
            _Header(line, delimiter, cells[: _extent(cells)])
            for line, cells, _ in _records(iter(head), delimiter, None)
            if cells and _extent(cells)
        ]
        for delimiter in delimiters
    ]
    candidates = [row for table in tables for row in table]
    named = [row for row in candidates if all(matches(column, row.names) for column in columns)]
    if columns and named:
        return min(named, key=lambda row: (row.line, -len(row.names)))
    # Without names to go by: the first row as wide as most rows, which passes over a title.
    best, most = min(candidates, key=lambda row: row.line, default=_Header(0, ",", [])), 0
    for table in filter(None, tables):
        widths = Counter(len(row.names) for row in table)
        width = max(widths, key=lambda width: (widths[width], width))
        if width > 1 and widths[width] > most:
            best = next(row for row in table if len(row.names) >= width)
            most = widths[width]
    return best


def _records(
    lines: Iterator[_Line], delimiter: str, width: int | None
) -> Iterator[tuple[int, list[str] | None, Sequence[_Line]]]:
    """Yield each record's first line's number, its cells and its lines.

    The cells are None where the quoting is broken. The lines hold only until the next record.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    again: deque[_Line] = deque()
    taken: list[_Line] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    def parser() -> Iterator[list[str]]:
        # In a tab-separated file a space before a quote is text, not padding.
        padded = delimiter != "\t"
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded)

    reader = parser()
    while True:
        taken.clear()
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        number, first = taken[0]
        if cells is None or _merged_rows(taken, cells, delimiter, width):
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = parser()
            # Scripts write TSV with no quoting at all, so there a quote is plain text.
            literal = delimiter == "\t" or width == 1
            cells = first.rstrip("\n").split(delimiter) if literal else None
        if width == 1 and cells and _extent(cells) > 1:
            cells = [first.rstrip("\n")]  # with one column, the delimiter is only punctuation
        yield number, cells, taken


def _merged_rows(taken: list[_Line], cells: list[str], delimiter: str, width: int | None) -> bool:
    """Say whether two stray quotes have joined lines that are rows of their own."""
    if len(taken) == 1:
        return delimiter == "\t" and width is not None and len(cells) < width
    if width is not None and _extent(cells) > width:
        return True
    tabs = {text.count("\t") for _, text in taken if text.strip()}
    return delimiter == "\t" and len(tabs) == 1 and tabs != {0}
