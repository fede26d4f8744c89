"""Cells that hold lists: in JSON and parquet as they are, and in text as Python prints them."""

import ast
import json
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from budgetlm.data.readers.columns import matches
from budgetlm.data.readers.tables import Skipped, read_whole

SAMPLE_ROWS = 200
LONGEST_PRINTED = 200_000


def as_list(value: Any) -> list[str] | None:
    """Return a cell's items as text, or None if it is no list of words and numbers."""
    if isinstance(value, str) and _is_printed(value := value.strip()):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = _parsed(value)
    if not isinstance(value, list) or not all(isinstance(v, str | int | float) for v in value):
        return None
    return [str(item) for item in value]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)  # so that 1.10 and 1.1 stay different labels
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # of backslashes that escape nothing
            return ast.literal_eval(text)


def _is_printed(text: str) -> bool:
    # numpy prints no commas, and Python would silently join its strings.
    lacks_commas = "', " not in text and ("' '" in text or "'\n '" in text)
    return text[:1] + text[-1:] == "[]" and len(text) <= LONGEST_PRINTED and not lacks_commas


def list_columns(path: Path, encoding: str) -> list[str]:
    """Name the columns in which most of the first rows that are filled hold lists."""
    table = read_whole(path, (), encoding=encoding, skipped=Skipped())
    sample = [values for _, values in islice(table.rows, SAMPLE_ROWS)]

    def holds_lists(place: int) -> bool:
        filled = [values[place] for values in sample if values[place] not in (None, "")]
        lists = sum(as_list(value) is not None for value in filled)
        return 2 * lists > len(filled) or any(isinstance(value, list) for value in filled)

    return [name for place, name in enumerate(table.names) if holds_lists(place)]


def first_of(wanted: tuple[str, ...], names: list[str]) -> str | None:
    """Return the first of the wanted columns that is among `names`, in any case."""
    return next((names[found[0]] for name in wanted if (found := matches(name, names))), None)
