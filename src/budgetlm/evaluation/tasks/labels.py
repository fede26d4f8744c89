"""What a user's label column means: names of classes, or numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.examples import BrokenRow

LABEL_TYPES = ("auto", "classes", "number")
MAX_CLASSES = 1000
_MOST_NUMBERED_CLASSES = 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
# A number as a spreadsheet shows it: 3,5 or 1,200 or 12% or $4 or (7).
_DRESSED_NUMBER = re.compile(r"[-+−(\s$€£¥']*\d[\d.,'’\s]*[)%$€£¥\s-]*")  # noqa: RUF001
_NOT_A_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "inf", "-inf"}


@dataclass(frozen=True)
class Labels:
    classes: tuple[str, ...]
    """Empty if the labels are numbers."""
    values: dict[str, int | float]
    """By spelling. A spelling that is not here is no label."""

    def read(self, text: str) -> int | float:
        if text not in self.values:
            raise BrokenRow(f"the label {text[:40]!r} is not a number")
        return self.values[text]


def interpret(located: Sequence[tuple[str, str]], label_type: str) -> Labels:
    """`located` holds the place and the text of every label that is not empty."""
    counts = Counter(text for _, text in located)
    numbers = {text: value for text in counts if (value := _number(text)) is not None}
    if label_type == "classes":
        return _classes(counts, {text: numbers.get(text, text) for text in counts})
    dressed = {text for text in counts if text not in numbers and _DRESSED_NUMBER.fullmatch(text)}
    words = {text for text in counts.keys() - numbers - dressed if not _is_missing(text)}
    # A few words among numbers are slips, such as a repeated header. Many make it a set of names.
    mostly_words = sum(counts[text] for text in words) > 0.1 * len(located)
    if label_type == "auto" and (mostly_words or not (numbers or dressed)):
        labels = _classes(counts, {text: numbers.get(text, _plain(text)) for text in counts})
        if len(labels.classes) > max(_MOST_NUMBERED_CLASSES, len(located) / 2):
            raise UserError(
                f"{len(located):,} rows have {len(labels.classes):,} different labels. Check "
                "--label-column, or add --label-type classes if they really are classes."
            )
        return labels
    for place, text in located:
        if text in dressed or (mostly_words and text in words):
            raise UserError(
                f"{place}: the label {text[:40]!r} is not a plain number. Write numbers like "
                "1234.5, or add --label-type classes if the labels name classes."
            )
    distinct = set(numbers.values())
    few = len(distinct) <= _MOST_NUMBERED_CLASSES and all(n.is_integer() for n in distinct)
    if label_type == "auto" and few:
        return _classes(counts, dict(numbers))
    return Labels((), dict(numbers))


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _plain(text: str) -> str:
    """A name without what typing adds: its case, its Unicode form and a full stop."""
    name = unicodedata.normalize("NFKC", text).casefold()
    return name.removesuffix(".") if name.strip(".") else name


def _is_missing(text: str) -> bool:
    return text.casefold() in _NOT_A_VALUE


def _classes(counts: Counter[str], meanings: dict[str, str | float]) -> Labels:
    """Spellings of one meaning, such as 1 and 1.0, are one class under the commonest of them."""
    names: dict[str | float, str] = {}
    for text in sorted(meanings, key=lambda text: (-counts[text], text)):
        names.setdefault(meanings[text], text)
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"The labels name {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check --label-column."
        )
    order = sorted(names, key=lambda meaning: (isinstance(meaning, str), meaning))
    places = {meaning: place for place, meaning in enumerate(order)}
    return Labels(
        tuple(names[meaning] for meaning in order),
        {text: places[meaning] for text, meaning in meanings.items()},
    )
