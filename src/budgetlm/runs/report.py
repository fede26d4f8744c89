"""One run as a page that needs no network: loss, learning rate, throughput and time."""

from functools import partial
from itertools import pairwise
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from budgetlm import runs
from budgetlm.clock import budget_words
from budgetlm.errors import UserError
from budgetlm.io.files import write_text
from budgetlm.io.plots import COLOURS, svg, time_unit
from budgetlm.io.templates import render
from budgetlm.io.text import compact, duration, plain
from budgetlm.runs.schema import Metric, Result
from budgetlm.runs.status import status

_FREE = {"data": "Preparing data", "model": "Building", "validation": "Last validation"}


def write_run_report(opened: runs.Run, path: Path, mark: str) -> None:
    """Write the page of a run, which may still be training. `mark` identifies the page as ours."""
    now, lines = status(opened.folder), [line for line in opened.metrics() if line.event is None]
    if not lines:
        raise UserError(f"{opened.folder} has no metrics yet. They start at 0.5% of the budget.")
    result = opened.stored_result()
    if result and result.steps != lines[-1].step:
        result = None  # it describes an earlier part of the run
    charts = {
        "Loss": partial(_loss, lines=lines, result=result),
        "Learning rate": partial(_rate, lines=lines),
        "Throughput": partial(_throughput, lines=lines),
    }
    if result:
        charts["Where the time went"] = partial(_time, result=result)
    page = render(
        "budgetlm.runs",
        "report.html.jinja",
        mark=mark,
        name=opened.folder.resolve().name,
        budget=budget_words(opened.config.budget_s, opened.config.budget_tokens),
        recipe=opened.recipe,
        now=now,
        result=result,
        charts={title: svg(draw) for title, draw in charts.items()},
    )
    write_text(path, page)


def _times(axes: Axes, lines: list[Metric]) -> list[float]:
    unit, size = time_unit(lines[-1].train_s)
    axes.set_xlabel(f"Charged time ({unit})")
    axes.set_xlim(0, 1.02 * lines[-1].train_s / size)
    return [line.train_s / size for line in lines]


def _loss(axes: Axes, lines: list[Metric], result: Result | None) -> None:
    times, held = _times(axes, lines), [line.val_loss for line in lines]
    if result and result.val_loss:
        held[-1] = result.val_loss
    axes.plot(times, _gapped([line.loss for line in lines]), color=COLOURS[0], label="Training")
    axes.plot(times, _gapped(held), "o", color=COLOURS[1], markersize=4, label="Validation")
    if result:
        axes.axhline(result.unigram_loss, color="grey", linestyle=":", label="Frequencies alone")
    axes.legend(loc="best", framealpha=1, edgecolor="white")


def _rate(axes: Axes, lines: list[Metric]) -> None:
    axes.plot(_times(axes, lines), _gapped([line.lr for line in lines]), color=COLOURS[0])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:.3g}"))
    axes.set_ylim(bottom=0)


def _throughput(axes: Axes, lines: list[Metric]) -> None:
    speeds = [
        (b.tokens - a.tokens) / (b.train_s - a.train_s) if b.train_s > a.train_s else None
        for a, b in pairwise(lines)
    ]
    axes.plot(_times(axes, lines)[1:], _gapped(speeds), color=COLOURS[0])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda speed, _: compact(speed)))
    axes.set_ylim(0, 1.1 * max(filter(None, speeds), default=1))
    axes.set_ylabel("Tokens/s")


def _time(axes: Axes, result: Result) -> None:
    charged = {
        "Training": result.train_s - result.compile_s - result.data_wait_s,
        "Compiling": result.compile_s,
        "Waiting for data": result.data_wait_s,
    }
    free = {_FREE.get(key, plain(key).capitalize()): s for key, s in result.free_s.items()}
    for label, colour, parts in ("Charged", COLOURS[0], charged), ("Free", "grey", free):
        bars = axes.barh(list(parts), list(parts.values()), color=colour, label=label)
        axes.bar_label(bars, [duration(round(s, 2)) for s in parts.values()], padding=3)
    axes.set_position((0.29, 0.03, 0.68, 0.94))
    axes.margins(x=0.22)
    axes.invert_yaxis()
    axes.grid(False)
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    axes.legend(loc="lower right", frameon=False)


def _gapped(values: list[float | None]) -> list[float]:
    return [float("nan") if value is None else value for value in values]
