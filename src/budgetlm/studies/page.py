"""A sweep's report as a page that needs no network, and its rows as CSV."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from budgetlm.analysis.measures import LOSS, cell_text, csv_cells, csv_columns
from budgetlm.errors import UserError
from budgetlm.io.files import write_text
from budgetlm.io.plots import svg
from budgetlm.io.templates import render
from budgetlm.io.text import csv_text
from budgetlm.studies import charts
from budgetlm.studies.shapes import KEYS
from budgetlm.studies.summary import COSTS, StudyReport, cost_points, summarise

_FACTS = (
    "recipe",
    "budget",
    *KEYS,
    "seeds",
    "diverged",
    "tokens",
    "train_s",
    "tokens_per_s",
    "latency_ms",
    "peak_memory_bytes",
)


def write_report(folder: Path, path: Path, mark: str) -> None:
    """Write the page at `path`, and the CSV beside it. `mark` identifies the page as ours."""
    report, sheet = summarise(folder), path.with_suffix(".csv")
    if not report.rankings:
        raise UserError(f"No run of {folder} has finished yet. Carry on with `budgetlm sweep`.")
    if sheet.exists() and not sheet.read_bytes().startswith(",".join(_FACTS).encode()):
        raise UserError(f"{sheet} was not written by budgetlm. Give --out another name.")
    measures, scored = report.measures, [row for row in report.rows if row.seeds]
    one_depth = len({row.depth for row in scored}) == 1
    plots = {
        "depth": {m: partial(charts.against_depth, measure=m) for m in measures if not one_depth},
        "costs": {
            cost: partial(charts.cost_against_depth, cost=cost)
            for cost in COSTS
            if cost_points(scored, cost)[0] and not one_depth
        },
        "front": {m: partial(charts.front, measure=m) for m in measures},
        "size": {LOSS: partial(charts.against_size)} if any(s.law for s in report.scaling) else {},
        "published": {LOSS: partial(charts.against_published)} if report.against_published else {},
        "loss": {m: partial(charts.against_loss, measure=m) for m in measures[1:]},
    }
    crowded = len(scored) > charts.CROWD
    scales = {part: 2 if crowded and part != "costs" else 1 for part in plots}
    page = render(
        "budgetlm.studies",
        "report.html.jinja",
        filters={"title_of": charts.title_of, "cell_text": cell_text},
        mark=mark,
        report=report,
        crowded=crowded,
        plots={
            part: {
                key: svg(partial(draw, report=report), scales[part])
                for key, draw in drawers.items()
            }
            for part, drawers in plots.items()
        },
    )
    write_text(path, page)
    write_text(sheet, csv_text(_lines(report)))


def _lines(report: StudyReport) -> Iterator[list[object]]:
    ends = [column for name in report.measures for column in csv_columns(name)]
    yield [*_FACTS, "params", "non_embedding", "deviation", *ends, "active", "published"]
    deviations = {fit.budget: fit.deviations for fit in report.scaling}
    for row in report.rows:
        yield [
            *(getattr(row, fact) for fact in _FACTS),
            *(row.params.total, row.params.non_embedding),
            deviations.get(row.budget, {}).get(row.recipe),
            *(cell for name in report.measures for cell in csv_cells(row.measures.get(name))),
            *(row.params.active, report.published.get(row.recipe)),
        ]
