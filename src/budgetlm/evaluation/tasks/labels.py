"""What a user's label column means: names of classes, or numbers."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.examples import BrokenRow

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
_MOST_NUMBERED_CLASSES = 20
_CLASSES_NAMED = 12
_SEPARATORS = "|;,"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
# A number as a spreadsheet shows it: 3,5 or 1,200 or 12% or $4 or (7).
_DRESSED_NUMBER = re.compile(r"[-+−(\s$€£¥']*\d[\d.,'’\s]*[)%$€£¥\s-]*")  # noqa: RUF001
_NOT_A_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "inf", "-inf"}


@dataclass(frozen=True)
class Labels:
    """The meaning of each spelling in a label column."""

    classes: tuple[str, ...]
    """The names of the classes, or none if the labels are numbers."""
    values: dict[str, int | float]
    """The class's index or the number for each spelling. Any other spelling is no label."""

    def read(self, text: str) -> int | float:
        if text not in self.values:
            raise BrokenRow(f"the label {text[:40]!r} is not a number")
        return self.values[text]


class LabelColumn:
    """A table's labels, given as the place and the text of each one that is not empty."""

    def __init__(self, located: Sequence[tuple[str, str]]) -> None:
        self.located, self.counts = located, Counter(text for _, text in located)
        self.numbers = {text: value for text in self.counts if (value := _number(text)) is not None}
        others = self.counts.keys() - self.numbers
        self.dressed = {text for text in others if _DRESSED_NUMBER.fullmatch(text)}
        self.words = {text for text in others - self.dressed if not _is_missing(text)}
        # A few words among numbers are slips, such as a repeated header. Many are names of classes.
        self.has_names = sum(self.counts[text] for text in self.words) > 0.1 * len(located)

    def as_classes(self) -> Labels:
        """Take every spelling for a class of its own. Numbers come first, in their order."""
        numbers = sorted(self.numbers, key=lambda text: (self.numbers[text], text))
        names = (*numbers, *sorted(self.counts.keys() - self.numbers))
        _check_count(len(names))
        return Labels(names, {name: index for index, name in enumerate(names)})

    def as_numbers(self) -> Labels:
        """Take the labels for numbers, and refuse them if any is ambiguous."""
        for place, text in self.located:
            if text in self.dressed or (self.has_names and text in self.words):
                raise UserError(
                    f"{place}: the label {text[:40]!r} is not a plain number. Write numbers like "
                    "1234.5, or add --label-type classes if the labels name classes, or "
                    "--label-separator if a row has several."
                )
        return Labels((), dict(self.numbers))

    def guess_classes(self) -> Labels | None:
        """Take words, or a few whole numbers, for classes. Return None for other numbers."""
        self._refuse_joined()
        if self.has_names or not (self.numbers or self.dressed):
            meanings = {text: self.numbers.get(text, _plain(text)) for text in self.counts}
            labels, rows = _classes(self.counts, meanings), len(self.located)
            if len(labels.classes) > max(_MOST_NUMBERED_CLASSES, rows / 2):
                raise UserError(
                    f"{rows:,} rows have {len(labels.classes):,} different labels. Check "
                    "--label-column, or add --label-type classes if they really are classes."
                )
            return self._unambiguous(labels)
        distinct = set(self.as_numbers().values.values())
        few = len(distinct) <= _MOST_NUMBERED_CLASSES
        if others := {text: n for text, n in self.counts.items() if text not in self.numbers}:
            log.warning(
                "The labels are taken as numbers, so the rows with %s are left out. If those are "
                "classes too, add --label-type classes.",
                counts_text(others),
            )
        if few and all(n == int(n) for n in distinct):
            return self._unambiguous(_classes(self.counts, dict(self.numbers)))
        if few and (alike := self._equal_numbers()):
            log.warning(
                "The labels are taken as a quantity, so %r and %r are the same. If they name "
                "classes, add --label-type classes.",
                *alike,
            )
        return None

    def _equal_numbers(self) -> tuple[str, str] | None:
        """Find two spellings of one number. Programs write 1 as 1.0, so those do not count."""
        first: dict[float, str] = {}
        for text, value in sorted(self.numbers.items()):
            other = first.setdefault(value, text)
            if len({re.sub(r"^\+|\.0*$", "", each) for each in (other, text)}) > 1:
                return other[:40], text[:40]
        return None

    def _unambiguous(self, labels: Labels) -> Labels:
        """Refuse classes that are equal only as numbers, and name the other spellings that met."""
        if alike := self._equal_numbers():
            raise UserError(
                f"The labels {alike[0]!r} and {alike[1]!r} are equal as numbers. If they are two "
                "classes, add --label-type classes. If they are one, spell it in one way."
            )
        met = [(text, labels.classes[int(index)]) for text, index in labels.values.items()]
        if met := [(text, name) for text, name in met if text != name]:
            shown = ", ".join(f"{a[:40]!r} as {b[:40]!r}" for a, b in met[:_CLASSES_NAMED])
            log.warning("Taking the label %s. --label-type classes keeps them apart.", shown)
        return labels

    def _refuse_joined(self) -> None:
        """Refuse a label with a bar in it, or one that joins a label of its own to others."""
        alone = set(map(_plain, self.counts))
        for place, text in self.located:
            for mark in (mark for mark in _SEPARATORS if mark in text and text in self.words):
                parts = [_plain(part.strip()) for part in text.split(mark) if part.strip()]
                if len(parts) > 1 and (mark == "|" or alone.intersection(parts)):
                    raise UserError(
                        f"{place}: the label {text[:40]!r} may be several labels. If it is, add "
                        f"--label-separator '{mark}'. If it is one class, add --label-type classes."
                    )


def label_names(counts: Counter[str]) -> Labels:
    """Take each item of some lists of labels for a class, whatever its case or Unicode form."""
    return _classes(counts, {text: _plain(text) for text in counts})


def counts_text(counts: Mapping[str, int]) -> str:
    """List the commonest classes with their counts."""
    shown = [f"{name[:40]!r} ({n:,})" for name, n in Counter(counts).most_common(_CLASSES_NAMED)]
    return ", ".join(shown + ["..."] * (len(counts) > _CLASSES_NAMED))


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _plain(text: str) -> str:
    """Strip a name of what typing adds: its case, its Unicode form and a full stop."""
    name = unicodedata.normalize("NFKC", text).casefold()
    return name.removesuffix(".") if name.strip(".") else name


def _is_missing(text: str) -> bool:
    return text.casefold() in _NOT_A_VALUE


def _check_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise UserError(
            f"The labels name {classes:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check --label-column."
        )


def _classes(counts: Counter[str], meanings: dict[str, str | float]) -> Labels:
    """Make one class of each meaning, such as 1 and 1.0, and name it by its commonest spelling."""
    names: dict[str | float, str] = {}
    for text in sorted(meanings, key=lambda text: (-counts[text], text)):
        names.setdefault(meanings[text], text)
    _check_count(len(names))
    order = sorted(names, key=lambda meaning: (isinstance(meaning, str), meaning))
    indexes = {meaning: index for index, meaning in enumerate(order)}
    return Labels(
        tuple(names[meaning] for meaning in order),
        {text: indexes[meaning] for text, meaning in meanings.items()},
    )
