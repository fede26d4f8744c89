"""End a cluster job in time to save."""

import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from budgetlm.callbacks.budget import ends_step

EXIT_S, EXIT_SHARE, MOST_EXIT_S = 2.0, 0.01, 60.0


class JobLimitCallback(Callback):
    """Stops when two more steps, two saves and the process's exit would no longer fit.

    A scheduler counts all the time that passes, so this does too, from the callback's creation.
    At least one step is always taken.

    Args:
        seconds: The time that the job has left.
        save_s: Gives the time that one save is expected to take.
        now: Reads the time in seconds.
    """

    def __init__(
        self,
        seconds: float,
        save_s: Callable[[], float] = lambda: 0.0,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.reached = False
        """Whether the limit has stopped training."""
        self._save_s, self._now = save_s, now
        self._deadline = now() + seconds - min(MOST_EXIT_S, max(EXIT_S, EXIT_SHARE * seconds))
        self._step_began: float | None = None

    def has_room(self, seconds: float) -> bool:
        """Say whether work of this length fits twice, with two saves and the process's exit."""
        return self._now() + 2 * (seconds + self._save_s()) < self._deadline

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._step_began is None:
            self._step_began = self._now()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx) or self._step_began is None:
            return
        step_s, self._step_began = self._now() - self._step_began, None
        self.reached = trainer.strategy.broadcast(not self.has_room(step_s))
        trainer.should_stop |= self.reached
