"""The request that `finish` leaves in a run's folder, and how training answers it."""

import logging
import os
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.clock import Budget, Clock
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored
from budgetlm.io.text import duration
from budgetlm.spec import Positive, Stored

log = logging.getLogger(__name__)

REQUEST = "finish.json"
SHARE_OF_USED, MOST_SHARE_OF_LEFT = 0.2, 0.5
POLL_S = 1.0


class FinishRequest(Stored):
    """Asks whichever process trains the run to end it early."""

    id: str
    """Tells a new request from one that has been answered."""
    seconds: Positive | None
    """The time over which the rate decays. None for the usual share."""


def read_request(run: Path) -> FinishRequest | None:
    try:
        return read_stored(run / REQUEST, FinishRequest)
    except UserError:  # there is none, or a damaged one that must not harm the run
        return None


def shortened(clock: Clock, seconds: float | None, least_tokens: int = 1) -> Budget:
    """Return the budget that ends a run `seconds` from now, and never later than was planned."""
    planned = clock.planned
    if planned.tokens is None:
        assert planned.seconds is not None
        left_s, used_s = planned.seconds - clock.elapsed_s, clock.elapsed_s - clock.compile_s
        seconds = seconds or min(SHARE_OF_USED * used_s, MOST_SHARE_OF_LEFT * left_s)
        return Budget(seconds=clock.elapsed_s + seconds) if seconds < left_s else planned
    left = planned.tokens - clock.tokens
    if left < least_tokens:
        return clock.budget
    if seconds is None:  # in tokens, so that the run stays exactly repeatable
        more = max(least_tokens, int(min(SHARE_OF_USED * clock.tokens, MOST_SHARE_OF_LEFT * left)))
        return Budget(tokens=clock.tokens + more) if more < left else planned
    is_sooner = seconds * clock.tokens_per_s < left
    return Budget(seconds=clock.elapsed_s + seconds) if is_sooner else planned


class EarlyEndCallback(Callback):
    """Looks for a request between steps, and shortens the clock. List it before the budget."""

    def __init__(self, run: os.PathLike[str], budget: BudgetCallback, step_tokens: int) -> None:
        self.run, self.budget, self.step_tokens = run, budget, step_tokens
        self._answered: str | None = None
        self._looked_s = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._answer(trainer, self.budget.clock.progress, look=True)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._answer(trainer, self.budget.progress, time.monotonic() - self._looked_s >= POLL_S)

    def _answer(self, trainer: Trainer, progress: float, look: bool) -> None:
        clock, found = self.budget.clock, None
        if look and trainer.is_global_zero and clock.steps:
            self._looked_s = time.monotonic()
            if (request := read_request(Path(self.run))) and request.id != self._answered:
                found = request.id, shortened(clock, request.seconds, self.step_tokens), progress
        if (found := trainer.strategy.broadcast(found)) is None:
            return
        self._answered, budget, progress = found
        if budget == clock.planned and clock.ending_from is None:
            log.warning("No more than that is left of the budget, so the run ends as planned.")
        else:
            clock.end_early(budget, progress)
            log.info("Finishing: the rate falls to zero over about %s.", duration(clock.left_s))

    def state_dict(self) -> dict[str, Any]:
        return {"answered": self._answered}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._answered = state_dict["answered"]
