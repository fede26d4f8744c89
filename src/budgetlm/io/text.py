"""Users' text, made safe for each place that shows it, and numbers for people to read."""

import csv
import html
import re
from collections.abc import Iterable
from io import StringIO


def plain(text: object) -> str:
    """Make one line without terminal escapes, direction overrides or other unseen characters."""
    return "".join(each if each.isprintable() else " " for each in str(text))


def is_unicode(text: str) -> bool:
    """Say whether text is free of the lone surrogates that stand for bytes that did not decode."""
    return not re.search("[\ud800-\udfff]", text)


def markdown(text: object) -> str:
    """Escape text for a table cell or heading, and break up what GitHub would link by itself."""
    marked = re.sub(r"[\\`*_\[\]|~$#!:]|(?<=www)\.", r"\\\g<0>", plain(text), flags=re.IGNORECASE)
    # E-mail addresses are linked after escapes are resolved, so only a real node parts them.
    return html.escape(marked, quote=False).replace("@", "<!---->@")


def spreadsheet(text: str) -> str:
    """Escape a CSV cell so that a spreadsheet shows it instead of evaluating it."""
    return _guarded(plain(text))


def without_formulas(text: str) -> str:
    """Like `spreadsheet`, but keep a number a number, and every character as it is."""
    return text if re.fullmatch(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text) else _guarded(text)


def _guarded(text: str) -> str:
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return re.sub(r"(^|;)(?=[\s\"\0]*[=+\-@])", r"\1'", text)


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    """Format lines as CSV that is safe in a spreadsheet and the same on every machine."""
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.10g}")  # The last digits of a quantile vary between scipy's builds.
    return spreadsheet(value) if isinstance(value, str) else value


def slug(text: str) -> str:
    """Shorten text to part of a file name that every system and shell takes as it is."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:40].strip("-")


def counted(number: int, noun: str) -> str:
    """Put a number before a noun, in the plural if need be: 3 seeds."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _three_digits(number: float) -> float:
    return float(f"{number:.3g}")


def in_full(number: float) -> str:
    """Format three significant digits in full: 50,800."""
    return f"{_three_digits(number):,.15g}"


def compact(number: float) -> str:
    """Format three significant digits with a suffix: 1.25M."""
    rounded = _three_digits(number)
    for size, suffix in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def duration(seconds: float) -> str:
    """Format seconds in the unit that a person would use: 90 s, 12 min, 24 h."""
    unit, size = ("s", 1) if seconds < 180 else ("min", 60) if seconds < 7200 else ("h", 3600)
    return f"{in_full(seconds / size)} {unit}"
