"""The columns of a track's table, shared by the README and the page."""

from collections.abc import Callable
from dataclasses import dataclass

from budgetlm.io.text import compact, duration
from budgetlm.leaderboard import figures
from budgetlm.leaderboard.standings import BoardRow, Standings


@dataclass(frozen=True)
class Column:
    title: str
    value: Callable[[BoardRow], float]
    """What it sorts by."""
    text: Callable[[BoardRow], str]
    highest_first: bool = True


def _plain(title: str, value: Callable[[BoardRow], float], text: Callable[[float], str]) -> Column:
    return Column(title, value, lambda row: text(value(row)))


def _whole(number: float) -> str:
    return f"{number:,.0f}"


_AVERAGE = Column(
    "Average", lambda row: row.ranked_on.mean, lambda row: figures.score(row.ranked_on)
)
_OTHERS = (
    Column(
        "Val. loss",
        lambda row: row.val_loss.mean,
        lambda row: figures.loss(row.val_loss),
        highest_first=False,
    ),
    _plain("Seeds", lambda row: row.val_loss.seeds, _whole),
    _plain("Params", lambda row: row.params, compact),
    _plain("Tokens", lambda row: row.typical("tokens"), compact),
    _plain("Steps", lambda row: row.typical("steps"), _whole),
    _plain("Tokens/s", lambda row: row.typical("tokens_per_s"), _whole),
    _plain("Reference time", lambda row: row.reference_s, duration),
)


def columns(table: Standings) -> tuple[Column, ...]:
    return (_AVERAGE, *_OTHERS) if table.track.scoring else _OTHERS
