"""The error for mistakes that the user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(Exception):
    """A short message naming the cause and the fix. The command prints it and exits with 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to a misspelt word, or else all of them."""
    names = sorted(choices)
    if near := get_close_matches(word, names, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it can stand in one of our sentences."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(" .")


def require_extra(flag: str, extra: str, *more_modules: str) -> None:
    """Refuse `flag` unless the optional modules that it needs are installed."""
    if missing := [name for name in (extra, *more_modules) if find_spec(name) is None]:
        raise UserError(
            f"{flag} needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}"
        )
