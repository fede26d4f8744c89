"""The look that all plots share, and repeatable SVG."""

from collections.abc import Callable
from io import StringIO

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
_STYLE = {
    "svg.hashsalt": "budgetlm",  # Otherwise the ids are random.
    "svg.fonttype": "none",
    "font.size": 10,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}


def svg(draw: Callable[[Axes], None], scale: float = 1) -> str:
    """`scale` enlarges the plot, but not its text."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.6 * scale, 3.0 * scale))
        figure.subplots_adjust(left=0.14 / scale, right=0.97, bottom=0.16 / scale, top=0.97)
        draw(figure.add_subplot())
        text = StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def time_unit(longest_s: float) -> tuple[str, int]:
    """A unit for an axis, and its length in seconds."""
    return ("h", 3600) if longest_s > 7200 else ("min", 60) if longest_s > 240 else ("s", 1)
