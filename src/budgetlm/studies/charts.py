"""The plots of a sweep's page."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes

from budgetlm.analysis.measures import LOSS
from budgetlm.io.plots import COLOURS, compact_ticks, log_x_axis, look_at
from budgetlm.io.text import plain
from budgetlm.studies.rows import StudyRow
from budgetlm.studies.summary import COSTS, StudyReport, by_budget, cost_points

CROWD = 16
"""With more rows than this, each plot of loss or score takes the page's whole width."""

Place = tuple[float, StudyRow]


def title_of(measure: str) -> str:
    """Return a measure's name as a heading."""
    known = {LOSS: "Validation loss", "cogs": "COGS, in distribution", "glue": "GLUE average"}
    return (known | {"cogs_gen": "COGS, generalisation"}).get(measure, measure)


def against_depth(axes: Axes, report: StudyReport, measure: str) -> None:
    """Plot a measure against depth, with a series for each budget."""
    groups = by_budget(report.rows, measure)
    depths = sorted({row.depth for group in groups for row in group})
    places: list[Place] = []
    step = 0.012 * max(1, depths[-1] - depths[0])  # so that intervals do not hide each other
    for index, group in enumerate(groups):
        rows = sorted(group, key=lambda row: row.depth)
        xs = [row.depth + step * (index - (len(groups) - 1) / 2) for row in rows]
        joined = len({row.depth for row in rows}) == len(rows)
        drawn = _points(axes, xs, rows, measure, index, "-" if joined else "none")
        if not joined:
            places += drawn
    _depth_axis(axes, depths)
    _finish(axes, measure, places)


def cost_against_depth(axes: Axes, report: StudyReport, cost: str) -> None:
    """Plot one of `COSTS` against depth, with its fitted line."""
    depths, values = cost_points([row for row in report.rows if row.seeds], cost)
    label, shown = {
        COSTS[0]: ("Tokens/s", lambda ms: 1e6 / ms),
        COSTS[1]: ("Milliseconds for one sequence", lambda ms: ms),
        COSTS[2]: ("Megabytes", lambda size: size / 1e6),
    }[cost]
    axes.plot(depths, shown(np.array(values)), "o", color=COLOURS[0])
    if line := report.costs.get(cost):
        xs = np.linspace(min(depths), max(depths), 50)
        fitted = line.intercept + line.slope * xs
        axes.plot(xs[fitted > 0], shown(fitted[fitted > 0]), color="grey")
    _depth_axis(axes, depths)
    axes.set_ylim(0, 1.15 * max(shown(np.array(values))))
    axes.set_ylabel(label)
    compact_ticks(axes.yaxis)


def front(axes: Axes, report: StudyReport, measure: str) -> None:
    """Plot a measure against latency, with each budget's Pareto front."""
    places: list[Place] = []
    rankings = (ranking for ranking in report.rankings if ranking.measure == measure)
    for index, (rows, ranking) in enumerate(
        zip(by_budget(report.rows, measure), rankings, strict=True)
    ):
        xs = [row.latency_ms for row in rows]
        places += _points(axes, xs, rows, measure, index, "none")
        best = sorted(
            (r.latency_ms, r.measures[measure].mean) for r in rows if r.recipe in ranking.front
        )
        axes.step(*zip(*best, strict=True), where="post", color=look_at(index).colour, linewidth=1)
    axes.set_xlabel("Latency (ms)")
    _finish(axes, measure, places)


def against_size(axes: Axes, report: StudyReport) -> None:
    """Plot the loss against non-embedding parameters, with each budget's power law."""
    places: list[Place] = []
    for index, (rows, fit) in enumerate(
        zip(by_budget(report.rows, LOSS), report.scaling, strict=True)
    ):
        sizes = [row.params.non_embedding for row in rows]
        places += _points(axes, sizes, rows, LOSS, index, "none")
        if fit.law:
            xs = np.geomspace(min(sizes), max(sizes), 20)
            axes.plot(
                xs, [fit.law.predict(x) for x in xs], color=look_at(index).colour, linewidth=1
            )
    log_x_axis(axes)
    axes.set_xlabel("Non-embedding parameters")
    _finish(axes, LOSS, places)


def against_loss(axes: Axes, report: StudyReport, measure: str) -> None:
    """Plot a downstream score against the validation loss."""
    places: list[Place] = []
    for index, rows in enumerate(by_budget(report.rows, measure)):
        xs = [row.measures[LOSS].mean for row in rows]
        places += _points(axes, xs, rows, measure, index, "none")
    axes.set_xlabel(title_of(LOSS))
    _finish(axes, measure, places)


def against_published(axes: Axes, report: StudyReport) -> None:
    """Plot our losses against the published ones."""
    places: list[Place] = []
    for index, group in enumerate(by_budget(report.rows, LOSS)):
        if rows := [row for row in group if row.recipe in report.published]:
            xs = [report.published[row.recipe] for row in rows]
            places += _points(axes, xs, rows, LOSS, index, "none")
    axes.set_xlabel("Published loss")
    _finish(axes, LOSS, places)


def _points(
    axes: Axes, xs: Sequence[float], rows: Sequence[StudyRow], measure: str, index: int, line: str
) -> list[Place]:
    estimates = [row.measures[measure] for row in rows]
    axes.errorbar(
        xs,
        [each.mean for each in estimates],
        [each.margin or 0 for each in estimates],
        color=look_at(index).colour,
        marker=look_at(index).marker,
        markersize=4,
        linestyle=line,
        elinewidth=1,
        label=rows[0].budget,
    )
    return list(zip(xs, rows, strict=True))


def _depth_axis(axes: Axes, depths: Iterable[int]) -> None:
    axes.set_xticks(sorted(set(depths)))
    axes.set_xlabel("Depth")


def _finish(axes: Axes, measure: str, places: Sequence[Place]) -> None:
    axes.set_ylabel(plain(title_of(measure)))
    # Above the plot, where it hides no interval.
    key = axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=8)
    lines = (len(key.get_texts()) + 1) // 2
    inches = 0.15 + 0.18 * lines
    axes.figure.subplots_adjust(
        top=max(0.5, 1 - inches * axes.figure.dpi / axes.figure.bbox.height)
    )
    if places:
        _number(axes, measure, places)


def _number(axes: Axes, measure: str, places: Sequence[Place]) -> None:
    """Label each point with its recipe's number.

    Call it last: the labels keep clear of each other only in the layout that they were set in.
    """
    import textalloc  # Only here, so that a run's own report works without it.

    axes.margins(0.1)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    xs, ys = [x for x, _ in places], [row.measures[measure].mean for _, row in places]
    textalloc.allocate(
        axes,
        xs,
        ys,
        [f"#{row.number}" for _, row in places],
        x_scatter=xs,
        y_scatter=ys,
        textsize=8,
        margin=0.004,
        min_distance=0.01,
        max_distance=0.3,
        nbr_candidates=1000,
        linecolor="grey",
        linewidth=0.4,
    )
