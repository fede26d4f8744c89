"""Find wanted columns among a table's names, whatever their case and surrounding spaces."""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from budgetlm.errors import UserError


class TableRow(NamedTuple):
    """The wanted cells of one row of a table."""

    line: int
    """Where the row starts, from 1. In parquet and Arrow files, the row's number."""
    cells: tuple[str, ...]


class WholeTable(NamedTuple):
    """Every column of a table."""

    names: list[str]
    rows: Iterator[tuple[int, list[Any]]]
    """Each row's line, and a value for each name. JSON and parquet give more than text."""


class NumberText(str):
    """A number from JSON, as it was spelt."""


def cell_text(value: Any) -> str:
    """Write a value of a `WholeTable` as text. A missing one is empty."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=cell_text)
    return "" if value is None else str(value)


class MissingColumn(UserError):
    """A table lacks a column that was asked for."""

    TEXT_FIX = "Name the one with the text: --text-column NAME."

    def __init__(self, path: Path | str, column: str, names: Sequence[str]) -> None:
        shown = ", ".join(repr(name[:40]) for name in names[:12]) or "none"
        super().__init__(f"{path} has no column {column!r}. Its columns: {shown}.")


def matches(column: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that mean `column`. An exact spelling wins over others."""
    if exact := [place for place, name in enumerate(names) if name == column]:
        return exact
    folded = column.strip().casefold()
    return [place for place, name in enumerate(names) if name.strip().casefold() == folded]


def locate(path: Path | str, columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index of each wanted column, or raise if one is missing or ambiguous."""
    places = []
    for column in columns:
        found = matches(column, names)
        if not found:
            raise MissingColumn(path, column, names)
        if len(found) > 1:
            raise UserError(f"{path} has {len(found)} columns named {column!r}. Rename one.")
        places.append(found[0])
    return places
