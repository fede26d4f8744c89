"""Stop a `Trainer` at a budget of time or tokens."""

from collections import deque
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from budgetlm.clock import Budget, Clock
from budgetlm.runtime.queue import mark

RECENT_STEPS = 5
STEP_MARGIN = 1.25
EXACT_STEPS = 3
"""So near to the deadline, the clock waits for each step to finish."""


def ends_step(trainer: Trainer, batch_idx: int) -> bool:
    """Say whether this batch completes an optimiser step, with no gradients left accumulated."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


class BudgetCallback(Callback):
    """Starts no optimiser step that is not expected to fit. The clock is saved in checkpoints.

    Give one of `hours`, `minutes`, `seconds` and `tokens`, or a `clock`. Set `max_epochs=-1` on the
    trainer, and let schedules read `progress`, which is the same on every rank.

    A GPU may be one step behind the clock, so that it never runs out of queued work. That step is
    allowed for, and there is none in the first and last few steps.

    Args:
        count_tokens: Counts the tokens in a batch, over all ranks. A budget of tokens needs it.
        next_tokens: Gives the tokens of the step that would start at a given progress. Without it,
            the next step is taken to be like the last.
        warm_up: Triggers compilation. It is charged, but `progress` stands still meanwhile.
    """

    def __init__(
        self,
        *,
        hours: float | None = None,
        minutes: float | None = None,
        seconds: float | None = None,
        tokens: int | None = None,
        clock: Clock | None = None,
        count_tokens: Callable[[Any], int] | None = None,
        next_tokens: Callable[[float], int] | None = None,
        warm_up: Callable[[], None] | None = None,
    ) -> None:
        self.clock = clock or Clock(Budget.of(hours, minutes, seconds, tokens))
        if self.clock.budget.tokens is not None and count_tokens is None:
            raise ValueError("a budget of tokens needs count_tokens")
        self.progress = 0.0
        """The share of the budget that is spent, from 0 to 1."""
        self.spent = False
        """Whether the budget has no room for another step."""
        self.next_step_s = 0.0
        """How long the next step is expected to take, with a margin."""
        self._count_tokens, self._next_tokens, self._warm_up = count_tokens, next_tokens, warm_up
        self._recent: deque[tuple[float, int]] = deque(maxlen=RECENT_STEPS)
        self._step_began_s: float | None = None
        self._step_tokens = 0
        self._mark: Callable[[], Callable[[], None]] | None = None
        self._wait_for_queued: Callable[[], None] | None = None

    def has_room(self, seconds: float) -> bool:
        """Say whether other work of this length still leaves time for the next step."""
        steps_s = self.next_step_s * (2 if self._wait_for_queued else 1)
        return self.clock.budget.seconds is None or seconds + steps_s < self.clock.left_s

    def forget_steps(self) -> None:
        """Expect the next steps to take another time than those so far."""
        self._recent.clear()

    @property
    def _stepping_s(self) -> float:
        return self.clock.elapsed_s - self.clock.compile_s

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type == "cuda":
            self.clock.synchronize = partial(torch.cuda.synchronize, pl_module.device)
            self._mark = partial(mark, pl_module.device)
        self.clock.start()
        self._decide(trainer)
        if self._warm_up is not None and not self.spent:
            with self.clock.compiling():
                self._warm_up()
            self._decide(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._step_began_s is None:
            self._step_began_s = self._stepping_s

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._step_tokens += self._count_tokens(batch) if self._count_tokens else 0
        if ends_step(trainer, batch_idx) and self._step_began_s is not None:
            self._count_step()
            self._recent.append((self._stepping_s - self._step_began_s, self._step_tokens))
            self._step_began_s, self._step_tokens = None, 0
            self._decide(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.clock.stop()

    def _count_step(self) -> None:
        earlier, self._wait_for_queued = self._wait_for_queued, None
        if self._mark and len(self._recent) == RECENT_STEPS:
            queued = self._mark()
            if earlier:
                earlier()
            if self.has_room(EXACT_STEPS * self.next_step_s):
                self._wait_for_queued = queued
        self.clock.count_step(self._step_tokens, wait=self._wait_for_queued is None)

    def _decide(self, trainer: Trainer) -> None:
        progress = self.clock.progress
        tokens = self._recent[-1][1] if self._recent else 1
        if self._next_tokens is not None:
            tokens = self._next_tokens(progress)
        if self._recent:
            scaled = (seconds * (tokens / size if size else 1) for seconds, size in self._recent)
            self.next_step_s = STEP_MARGIN * median(scaled)
        spent = not self.clock.fits(self.next_step_s * (2 if self._wait_for_queued else 1), tokens)
        self.progress, self.spent = trainer.strategy.broadcast((progress, spent))
        trainer.should_stop |= self.spent

    def state_dict(self) -> dict[str, Any]:
        return {"clock": self.clock.state_dict(), "recent": list(self._recent)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.clock.load_state_dict(state_dict["clock"])
        self._recent = deque(state_dict["recent"], maxlen=RECENT_STEPS)
