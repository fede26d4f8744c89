"""Whether a run is on track, judged from its curve so far: a forecast, and what to warn of."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from budgetlm.io.text import duration
from budgetlm.runs.schema import Metric, RunConfig
from budgetlm.spec import Spec

RANGE_SHARE, RANGE_MARGIN = 0.4, 0.12
"""A forecast's range is this share of the fall that it expects, plus this margin, either way."""
PLATEAU_SHARE, PLATEAU_FROM = 0.97, 0.2
SLOW_SHARE, WAITING_SHARE, JUDGED_AFTER_S = 0.5, 0.25, 120.0
RECENT_LINES = 10
LAST_TIMESTAMP = 2**32
"""Later dates are an error on some systems, and a huge budget of tokens can reach them."""


class Forecast(Spec):
    """The validation loss that the run is expected to end with."""

    loss: float
    low: float
    """The lower end of its range."""
    high: float

    def __str__(self) -> str:
        return f"{self.loss:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Outlook:
    """What a curve says of its run, as of its last line."""

    unigram_loss: float | None
    validated: Metric | None
    """The last line that has a validation loss."""
    share_of_planned_speed: float | None
    forecast: Forecast | None
    warnings: dict[str, str] = field(default_factory=dict)
    """A sentence for each of `plateau`, `slow` and `waiting` that applies."""


def outlook(config: RunConfig, lines: Sequence[Metric]) -> Outlook:
    """Judge a run from its lines of `metrics.jsonl`."""
    validated = [line for line in lines if line.val_loss is not None]
    points = [(share_spent(config, line), line.val_loss or 0.0) for line in validated]
    speed, planned, floor = recent_speed(lines), config.planned_tokens_per_s, config.unigram_loss
    share = speed / planned if speed and planned else None
    warnings = {}
    if floor and points and points[-1][0] >= PLATEAU_FROM and points[-1][1] > PLATEAU_SHARE * floor:
        warnings["plateau"] = (
            f"At {points[-1][0]:.0%} of the budget, the validation loss ({points[-1][1]:.2f}) is "
            f"still about that of token frequencies alone ({floor:.2f}). If it stays there, train "
            "again with a lower --set optim.lr=..., or with a smaller model."
        )
    if share and share < SLOW_SHARE and lines[-1].train_s - lines[0].train_s > JUDGED_AFTER_S:
        warnings["slow"] = (
            f"It runs at {share:.0%} of the speed that it was planned for. Look for another "
            "program on the device, or for a power or heat limit."
        )
    if lines and (waiting := waiting_warning(lines[-1].data_wait_s or 0.0, lines[-1].train_s)):
        warnings["waiting"] = waiting
    is_ending = bool(lines) and lines[-1].left_s is not None
    expected = None if is_ending else forecast(points)
    return Outlook(floor, validated[-1] if validated else None, share, expected, warnings)


def forecast(points: Sequence[tuple[float, float]]) -> Forecast | None:
    """Extend the line of loss against log progress, through the last point and one half as far."""
    if not (earlier := [point for point in points if 0 < point[0] < points[-1][0]]):
        return None
    share, loss = points[-1]
    then, was = min(earlier, key=lambda point: abs(math.log(2 * point[0] / share)))
    fall = max(0.0, (was - loss) * math.log(1 / share) / math.log(share / then))
    fall = min(fall, loss / 2)  # a steep start does not last
    spread = RANGE_SHARE * fall + RANGE_MARGIN
    return Forecast(loss=loss - fall, low=max(0.0, loss - fall - spread), high=loss - fall + spread)


def waiting_warning(data_wait_s: float, trained_s: float) -> str | None:
    """Return a warning if much of the time went on waiting for data."""
    if trained_s <= JUDGED_AFTER_S or data_wait_s <= WAITING_SHARE * trained_s:
        return None
    return (
        f"Reading the corpus takes {data_wait_s / trained_s:.0%} of the time. If it is on a slow "
        "disk, stop the run, copy the corpus to an SSD, and give `resume` its new place with "
        "--data."
    )


def share_spent(config: RunConfig, line: Metric) -> float:
    """Return how much of the planned budget was spent at a line."""
    if config.budget_s is not None:
        return min(1.0, line.train_s / config.budget_s)
    assert config.budget_tokens
    return min(1.0, line.tokens / config.budget_tokens)


def recent_speed(lines: Sequence[Metric]) -> float | None:
    """Return the tokens per second over the last few lines."""
    recent = lines[-RECENT_LINES:]
    seconds = recent[-1].train_s - recent[0].train_s if recent else 0.0
    return (recent[-1].tokens - recent[0].tokens) / seconds if seconds else None


def ago(seconds: float) -> str:
    return f"{duration(round(seconds))} ago"


def time_of_day(timestamp: float) -> str:
    """Format a time to come, with its date if that is not today's."""
    then = time.localtime(min(timestamp, LAST_TIMESTAMP))
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%H:%M on %d %b", then)
