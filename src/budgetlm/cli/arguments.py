"""What holds for the values of every command's options."""

import functools
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import typer

from budgetlm.errors import UserError
from budgetlm.io.text import is_unicode, plain
from budgetlm.runtime.signals import Terminated, stopping_on_sigterm

MOST_DIGITS = 18


def count(text: Any) -> int:
    """Read a whole number as people write large ones: 1000000, 1,000,000, 1_000_000 or 1e6."""
    text = str(text).strip()
    try:
        number = Decimal(text.replace(",", "") if re.fullmatch(r"\d+(,\d{3})+", text) else text)
    except InvalidOperation:
        number = Decimal("nan")
    if number.is_finite() and number.adjusted() >= MOST_DIGITS:
        raise typer.BadParameter(f"it is past the limit of {MOST_DIGITS} digits.")
    if not number.is_finite() or number != number.to_integral_value():
        raise typer.BadParameter(f"{text[:40]!r} is not a whole number, such as 1000000 or 1e6.")
    return int(number)


def checked(command: Callable[..., None], own_signals: bool = False) -> Callable[..., None]:
    """Wrap a command, so that it gets no value that none could use, and ends tidily on SIGTERM."""

    @functools.wraps(command)
    def wrapped(**options: Any) -> None:
        for given in options.values():
            for value in given if isinstance(given, list) else [given]:
                _check(value)
        try:
            (command if own_signals else stopping_on_sigterm()(command))(**options)
        except Terminated as stop:
            raise typer.Exit(128 + stop.signal) from None

    return wrapped


def _check(value: object) -> None:
    if isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
        raise UserError(f"An option is past the limit of {MOST_DIGITS} digits. Give it less.")
    if not isinstance(value, str | Path):
        return
    if not is_unicode(text := str(value)) and not Path(text).exists():
        raise UserError(
            f"The argument {plain(text[:60])!r} is not valid UTF-8. Check the terminal's encoding."
        )
