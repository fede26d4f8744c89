"""JSON Lines, and JSON arrays read one element at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from budgetlm.data.readers.columns import MissingColumn, NumberText, TableRow, WholeTable, matches
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import (
    MAX_RECORD_CHARS,
    format_suffix,
    read_blocks,
    read_lines,
    too_long,
)
from budgetlm.errors import UserError

NAMES_WITHIN_RECORDS = 1000
MAX_NESTING = 100
# Numbers keep their spelling, so that 1.10 and 1.1 stay different labels.
_DECODER = json.JSONDecoder(
    parse_float=NumberText, parse_int=NumberText, parse_constant=NumberText, strict=False
)
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_NOT_SPACE = re.compile(r"\S")


class _Unusable(Exception):
    """A record has to be skipped. The message says why."""


def names(path: Path, encoding: str) -> list[str]:
    return _keys(_head(path, encoding))


def rows(
    path: Path, columns: Sequence[str], encoding: str, skipped: Skipped, first_line: int = 1
) -> Iterator[TableRow]:
    """Yield the rows. A file that `has_lines` can begin at `first_line`."""
    keys = _keys(_head(path, encoding))
    for column in columns:
        if keys and not matches(column, keys):
            raise MissingColumn(path, column, keys)
    for line, record in _records(path, encoding, skipped, first_line):
        try:
            cells = _cells(record, columns)
        except _Unusable as reason:
            skipped.add(path, line, str(reason))
        else:
            yield TableRow(line, cells)


def whole(path: Path, columns: Sequence[str], encoding: str, skipped: Skipped) -> WholeTable:
    """Without `columns`, only the keys of the first records are taken, which is quick."""
    every = (record for _, record in _records(path, encoding, Skipped()))
    keys = _keys(every if columns else _head(path, encoding)) or list(columns)

    def found() -> Iterator[tuple[int, list[Any]]]:
        for line, record in _records(path, encoding, skipped):
            if isinstance(record, str) and len(columns) == 1:
                record = {columns[0]: record}
            if isinstance(record, dict):
                yield line, [record.get(key) for key in keys]
            else:
                skipped.add(path, line, "not a JSON object")

    return WholeTable(keys, found())


def _head(path: Path, encoding: str) -> Iterator[Any]:
    records = _records(path, encoding, Skipped())
    return (record for _, record in islice(records, NAMES_WITHIN_RECORDS))


def _keys(records: Iterator[Any]) -> list[str]:
    return list({key: None for record in records if isinstance(record, dict) for key in record})


def _cells(record: Any, columns: Sequence[str]) -> tuple[str, ...]:
    if isinstance(record, str) and len(columns) == 1:
        record = {columns[0]: record}  # a plain list of texts
    if not isinstance(record, dict):
        raise _Unusable("not a JSON object")
    return tuple(_cell(record, column) for column in columns)


def _cell(record: dict[str, Any], column: str) -> str:
    if column in record:
        value = record[column]
    elif found := matches(column, list(record)):
        value = list(record.values())[found[0]]
    else:
        raise _Unusable(f"no key {column!r}")
    if isinstance(value, list | dict):
        raise _Unusable(f"{column!r} holds a list or an object, not text")
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _Unusable(f"{column!r} holds half of a \\u surrogate pair") from None
    return str(value)


def has_lines(path: Path, encoding: str) -> bool:
    """Say whether each line of the file is a record."""
    opening = next(read_blocks(path, encoding), "")
    return format_suffix(path) != ".json" and not _ARRAY_OF_OBJECTS.match(opening)


def _records(
    path: Path, encoding: str, skipped: Skipped, first_line: int = 1
) -> Iterator[tuple[int, Any]]:
    lines = _lines(path, encoding, skipped, first_line)
    for line, record in lines if has_lines(path, encoding) else _Values(path, encoding):
        _check_nesting(path, line, record)
        yield line, record


def _lines(path: Path, encoding: str, skipped: Skipped, first: int) -> Iterator[tuple[int, Any]]:
    for number, line in islice(read_lines(path, encoding), first - 1, None):
        # Joining files with `cat` leaves byte order marks in the middle.
        if line := line.removeprefix("\ufeff").strip().removesuffix(","):
            try:
                yield number, _DECODER.decode(line)
            except json.JSONDecodeError as error:
                skipped.add(path, number, f"not valid JSON ({error.msg}, column {error.colno})")
            except RecursionError:
                raise _too_deep(path, number) from None


def _check_nesting(path: Path, line: int, record: Any) -> None:
    level = [record] if isinstance(record, list | dict) else []
    for _ in range(MAX_NESTING):
        if not level:
            return
        inner = (v for held in level for v in (held.values() if isinstance(held, dict) else held))
        level = [value for value in inner if isinstance(value, list | dict)]
    if level:
        raise _too_deep(path, line)


def _too_deep(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: JSON nested over {MAX_NESTING} levels. Flatten it.")


class _Values:
    """The elements of a top-level array, or else the objects that follow one another."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self.blocks = read_blocks(path, encoding)
        self.text = ""
        self.at = 0
        self.line = 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        if not self._take("["):
            while self._peek():
                yield self.line, self._value()
            return
        while not self._take("]"):
            yield self.line, self._value()
            if not self._take(",") and self._peek() != "]":
                raise self._invalid(self.line, "Expecting ',' or ']'")
        if self._peek():
            raise self._invalid(self.line, "Text after the array")

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _read_more(self) -> bool:
        """Double the unread text, so that a long record is parsed only a few times."""
        rest = self.text[self.at :]
        more = "".join(islice(self.blocks, 1 + len(rest) // 65536))
        if more:
            self.text, self.at = rest + more, 0
        return bool(more)

    def _peek(self) -> str:
        while not (found := _NOT_SPACE.search(self.text, self.at)):
            self._advance(len(self.text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found.group()

    def _take(self, mark: str) -> bool:
        found = self._peek() == mark
        self.at += found
        return found

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except RecursionError:
                raise _too_deep(self.path, self.line) from None
            except json.JSONDecodeError as error:
                # Only an error at the end of what was read can be cured by reading on.
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if cut and len(self.text) - self.at > MAX_RECORD_CHARS:
                    raise too_long(self.path, self.line) from None
                if not (cut and self._read_more()):
                    line = self.line + self.text.count("\n", self.at, error.pos)
                    raise self._invalid(line, error.msg) from None
            else:
                if end - self.at > MAX_RECORD_CHARS:
                    raise too_long(self.path, self.line)
                # A number that ends near the end of the block may go on in the next.
                if end < len(self.text) - 2 or not self._read_more():
                    self._advance(end)
                    return value

    def _invalid(self, line: int, cause: str) -> UserError:
        return UserError(
            f"{self.path}, line {line}: not valid JSON ({cause}). Repair it. If the file has one "
            "record a line, name it .jsonl, where broken lines are skipped."
        )
