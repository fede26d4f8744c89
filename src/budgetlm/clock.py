"""The budget, and the one resumable clock that is spent against it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Any

from budgetlm.errors import UserError
from budgetlm.io.text import duration
from budgetlm.runtime.suspend import awake_s

MAX_SECONDS = 366 * 86_400
MAX_TOKENS = 10**15
LEAST_TIME = 1e-30
"""Anything less counts as zero, since a speed over it is not a number."""


@dataclass(frozen=True)
class Budget:
    """How much a run may spend: either seconds or tokens."""

    seconds: float | None = None
    tokens: int | None = None

    @classmethod
    def of(
        cls,
        hours: float | None = None,
        minutes: float | None = None,
        seconds: float | None = None,
        tokens: int | None = None,
    ) -> "Budget":
        """Make a budget from exactly one of these amounts."""
        offered = {"hours": hours, "minutes": minutes, "seconds": seconds, "tokens": tokens}
        given = {unit: amount for unit, amount in offered.items() if amount is not None}
        if len(given) != 1:
            raise UserError("Give exactly one budget: --hours, --minutes, --seconds or --tokens.")
        [(unit, amount)] = given.items()
        if not (amount >= (1 if unit == "tokens" else LEAST_TIME)):
            shown = f"{max(amount, -MAX_TOKENS):g}"
            raise UserError(f"--{unit} {shown} is no budget. Give a number above zero.")
        total = amount * {"hours": 3600, "minutes": 60}.get(unit, 1)
        if total > (MAX_TOKENS if unit == "tokens" else MAX_SECONDS):
            raise UserError(f"--{unit} is past the limit of a year or 1e15 tokens.")
        return cls(tokens=int(total)) if unit == "tokens" else cls(seconds=float(total))

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" if self.seconds is None else duration(self.seconds)


def budget_flag(seconds: float | None, tokens: int | None) -> tuple[str, str]:
    """Return a budget's unit and exact amount, as `train` takes them."""
    if seconds is None:
        return "tokens", str(tokens)
    for unit, size in ("hours", 3600), ("minutes", 60):
        if seconds % size == 0:
            return unit, str(int(seconds // size))
    return "seconds", repr(seconds).removesuffix(".0")


def budget_words(seconds: float | None, tokens: int | None) -> str:
    """Write a budget exactly, such as `2 minutes`."""
    unit, amount = budget_flag(seconds, tokens)
    return f"{amount} {unit.removesuffix('s') if amount == '1' else unit}"


def job_limit_s(seconds: float | None, hours: float | None) -> float | None:
    """Check `--job-seconds` and `--job-hours`, and return the limit that they set, if any."""
    if seconds is not None and hours is not None:
        raise UserError("Give --job-seconds or --job-hours, not both.")
    limit_s = seconds if hours is None else 3600 * hours
    if limit_s is not None and not 0 < limit_s < float("inf"):
        raise UserError("--job-seconds and --job-hours must be above zero.")
    return limit_s


def _nothing_queued() -> None:
    pass


class Clock:
    """Counts charged time, steps and tokens, and turns them into progress from 0 to 1.

    By default neither a changed system time nor a suspended process costs anything.
    `synchronize` waits for a device's queued work before each reading that is kept.
    """

    _STATE = ("compile_s", "data_wait_s", "steps", "tokens", "_anchor_progress", "_anchor_s")

    def __init__(self, budget: Budget, now: Callable[[], float] = awake_s) -> None:
        self.budget = self.planned = budget
        self.ending_from: float | None = None
        """The progress at which `end_early` first replaced the planned budget."""
        self.now = now
        self.synchronize: Callable[[], None] = _nothing_queued
        self.steps = 0
        self.tokens = 0
        self.compile_s = 0.0
        self.data_wait_s = 0.0
        self._banked_s = 0.0
        self._started: float | None = None
        # Progress runs from this point to 1 at the deadline. Compilation moves the point.
        self._anchor_progress = 0.0
        self._anchor_s = 0.0
        self._anchor_tokens = 0

    def start(self) -> None:
        self.synchronize()
        self._started = self.now()

    def stop(self) -> None:
        self.synchronize()
        self._banked_s = self.elapsed_s
        self._started = None

    @property
    def elapsed_s(self) -> float:
        return self._banked_s + (0.0 if self._started is None else self.now() - self._started)

    @property
    def progress(self) -> float:
        """The share of the budget after compilation that is spent. Schedules follow it."""
        if self.budget.tokens is None:
            assert self.budget.seconds is not None
            spent, anchor, whole = self.elapsed_s, self._anchor_s, self.budget.seconds
        elif self.ending_from is None:
            return min(1.0, self.tokens / self.budget.tokens)
        else:
            spent, anchor, whole = self.tokens, self._anchor_tokens, self.budget.tokens
        if spent >= whole:
            return 1.0
        share = (spent - anchor) / (whole - anchor)
        return self._anchor_progress + (1 - self._anchor_progress) * share

    def end_early(self, budget: Budget, progress: float) -> None:
        """Replace the budget by a smaller one, at whose end `progress` will have risen to 1."""
        self.budget = budget
        self.ending_from = progress if self.ending_from is None else self.ending_from
        self._anchor(progress)

    def _anchor(self, progress: float) -> None:
        self._anchor_progress = progress
        self._anchor_s, self._anchor_tokens = self.elapsed_s, self.tokens

    @property
    def tokens_per_s(self) -> float:
        """The speed over the charged time after compilation."""
        return self.tokens / (self.elapsed_s - self.compile_s) if self.tokens else 0.0

    @property
    def left_s(self) -> float:
        """Time to the deadline. An estimate under a budget of tokens."""
        if self.budget.tokens is not None:
            return (self.budget.tokens - self.tokens) / self.tokens_per_s if self.tokens else 0.0
        assert self.budget.seconds is not None
        return max(0.0, self.budget.seconds - self.elapsed_s)

    def fits(self, seconds: float, tokens: int) -> bool:
        """Say whether a step of this length and size would end inside the budget."""
        if self.budget.tokens is not None:
            return 0 < tokens <= self.budget.tokens - self.tokens
        return seconds < self.left_s

    def count_step(self, tokens: int, wait: bool = True) -> None:
        """Count a step, and by default wait until the device has finished it."""
        if wait:
            self.synchronize()
        self.steps += 1
        self.tokens += tokens

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Charge a block's time while progress stands still, so schedules span what is left."""
        progress, began_s = self.progress, self.elapsed_s
        yield
        self.synchronize()
        self._anchor(progress)
        self.compile_s += self._anchor_s - began_s

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        began = self.now()
        yield
        self.data_wait_s += self.now() - began

    def state_dict(self) -> dict[str, Any]:
        self.synchronize()
        state = {name.lstrip("_"): getattr(self, name) for name in self._STATE}
        if self.ending_from is not None:
            state["ending"] = [self.ending_from, self._anchor_tokens, *astuple(self.budget)]
        return state | {"elapsed_s": self.elapsed_s}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._STATE:
            setattr(self, name, state[name.lstrip("_")])
        self._banked_s = state["elapsed_s"]
        if "ending" in state:
            self.ending_from, self._anchor_tokens, *budget = state["ending"]
            self.budget = Budget(*budget)
