"""The columns of the board's tables: those that the README and the page share, and the CSV's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from budgetlm.analysis.measures import LOSS, cell_text, csv_cells, csv_columns
from budgetlm.io.text import compact, csv_text, duration
from budgetlm.leaderboard.official import track_id
from budgetlm.leaderboard.standings import BoardRow, Standings


@dataclass(frozen=True)
class Column:
    """A column of a track's table."""

    title: str
    value: Callable[[BoardRow], float]
    """The number by which the page sorts the rows."""
    text: Callable[[BoardRow], str]
    highest_first: bool = True


def _number(title: str, value: Callable[[BoardRow], float], text: Callable[[float], str]) -> Column:
    return Column(title, value, lambda row: text(value(row)))


def _whole(number: float) -> str:
    return f"{number:,.0f}"


_AVERAGE = Column(
    "Average", lambda row: row.ranked_on.mean, lambda row: cell_text(row.ranked_on, "average")
)
_OTHERS = (
    Column(
        "Val. loss",
        lambda row: row.val_loss.mean,
        lambda row: cell_text(row.val_loss, LOSS),
        highest_first=False,
    ),
    _number("Seeds", lambda row: row.val_loss.seeds, _whole),
    _number("Params", lambda row: row.params, compact),
    _number("Tokens", lambda row: row.typical("tokens"), compact),
    _number("Steps", lambda row: row.typical("steps"), _whole),
    _number("Tokens/s", lambda row: row.typical("tokens_per_s"), _whole),
    _number("Reference time", lambda row: row.reference_s, duration),
)


def columns(table: Standings) -> tuple[Column, ...]:
    """Return the columns that follow a row's rank and name."""
    return (_AVERAGE, *_OTHERS) if table.track.scoring else _OTHERS


def to_csv(tables: Iterable[Standings]) -> str:
    """Return every row of every track as CSV."""
    header = [
        *("track", "device", "budget", "rank", "recipe", "recipe_hash", "seeds"),
        *csv_columns("average"),
        *csv_columns(LOSS),
        *("params", "tokens", "steps", "tokens_per_s", "latency_ms", "reference_s"),
        *("status", "flags"),
    ]
    return csv_text([header, *(line for table in tables for line in _csv_lines(table))])


def _csv_lines(table: Standings) -> Iterator[list[object]]:
    track = table.track
    for row in table.rows:
        yield [
            *(track_id(track), track.hardware, track.budget),
            *(row.rank, row.name, row.hash, row.val_loss.seeds),
            *csv_cells(row.average),
            *csv_cells(row.val_loss),
            *(row.params, row.typical("tokens"), row.typical("steps")),
            *(row.typical("tokens_per_s"), row.latency_ms, row.reference_s),
            *(row.status, ", ".join(row.flags)),
        ]
