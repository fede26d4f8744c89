"""Write predictions beside the rows that they are for, with every cell of those kept."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from budgetlm.data.readers.columns import NumberText, cell_text
from budgetlm.io.files import replacing
from budgetlm.io.text import without_formulas

if TYPE_CHECKING:
    from budgetlm.evaluation.predictor import Prediction

SUFFIXES = ".csv", ".jsonl"


class Answered(NamedTuple):
    """A row of the input, and its prediction unless it has no text."""

    line: int | None
    values: Sequence[Any]
    prediction: "Prediction | None"


def write_csv(
    path: Path, names: Sequence[str], rows: Sequence[Answered], classes: list[str]
) -> None:
    """`classes` are those that each get a column, as when a row can have several."""
    is_sure = not classes and any(row.prediction and row.prediction.probabilities for row in rows)
    added = ["prediction", *["probability"] * is_sure, *(f"probability_{c}" for c in classes)]
    # The byte order mark tells a spreadsheet that the file is UTF-8.
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(without_formulas, ["line", *_apart(names, ["line", *added]), *added]))
        for line, values, found in rows:
            cells: list[Any] = [""] * len(added)
            if found:
                sureness = list((found.probabilities or {}).values())
                cells = [found.label_text, *([max(sureness)] if is_sure else sureness)]
            writer.writerow(without_formulas(cell_text(cell)) for cell in [line, *values, *cells])


def write_jsonl(path: Path, names: Sequence[str], rows: Sequence[Answered]) -> None:
    empty: dict[str, Any] = {"texts": [], "label": None, "probabilities": None}
    keys = _apart(names, [*empty, "line", "cut"], repeats=False)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        for line, values, found in rows:
            own = asdict(found) if found else empty | {"line": line, "cut": False}
            file.write(_json(dict(zip(keys, values, strict=True)) | own) + "\n")


def _apart(names: Sequence[str], ours: Iterable[str], repeats: bool = True) -> list[str]:
    """Put `input_` before any of the input's names that one of our own columns has."""
    taken, kept = set(ours), []
    for name in names:
        new = name
        while new in taken or (new != name and new in names):
            new = f"input_{new}"
        kept.append(new)
        taken |= set() if repeats else {new}
    return kept


def _json(value: Any) -> str:
    """As `json.dumps`, but a number that was read from JSON keeps its spelling."""
    if isinstance(value, NumberText):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    is_missing = isinstance(value, float) and not math.isfinite(value)
    return "null" if is_missing else json.dumps(value, default=cell_text)
