"""Every row of every track as CSV."""

from collections.abc import Iterable, Iterator

from budgetlm.analysis.intervals import interval_cells
from budgetlm.io.text import csv_text
from budgetlm.leaderboard.official import track_id
from budgetlm.leaderboard.standings import Standings

HEADER = (
    "track,device,budget,rank,recipe,recipe_hash,seeds,average,average_low,average_high,"
    "val_loss,val_loss_low,val_loss_high,params,tokens,steps,tokens_per_s,latency_ms,"
    "reference_s,status,flags"
)


def to_csv(tables: Iterable[Standings]) -> str:
    return csv_text([HEADER.split(","), *_lines(tables)])


def _lines(tables: Iterable[Standings]) -> Iterator[list[object]]:
    for table in tables:
        track = table.track
        for row in table.rows:
            yield [
                *(track_id(track), track.hardware, track.budget),
                *(row.rank, row.name, row.hash, row.val_loss.seeds),
                *interval_cells(row.average),
                *interval_cells(row.val_loss),
                *(row.params, row.typical("tokens"), row.typical("steps")),
                *(row.typical("tokens_per_s"), row.latency_ms, row.reference_s),
                *(row.status, ", ".join(row.flags)),
            ]
