"""Keep one bad step from ruining a run: skip it, roll back if it persists, and then give up."""

import math
from typing import Any, Literal

from torch import Tensor, nn

SPIKE_RATIO, SPIKE_MARGIN = 1.5, 1.0
LOSS_MEMORY_STEPS = 200
LOST_AFTER_STEPS, PATIENCE_STEPS = 3, 10
MOST_ROLLBACKS = 3
SNAPSHOT_EVERY_STEPS = 500

Action = Literal["step", "skip", "roll back", "diverged"]


class SpikeGuard:
    """Judges each step from numbers that all ranks share, so they all act alike."""

    _STATE = ("skipped", "rollbacks", "diverged", "usual_loss", "good_steps", "bad_streak")

    def __init__(self) -> None:
        self.skipped = self.rollbacks = self.good_steps = self.bad_streak = 0
        self.diverged = False
        self.usual_loss = math.inf
        # In memory, so that a short run or a full disk has something to return to.
        self._snapshots: list[tuple[dict[str, Tensor], float]] = []

    @property
    def lr_factor(self) -> float:
        return 0.5**self.rollbacks

    def is_sound(self, val_loss: float, baseline_loss: float) -> bool:
        """Say whether a run that ends with this validation loss has a usable model.

        Its last steps may all have been bad because of their text, or because the weights are
        ruined. Only ruined weights make the validation loss a spike too.
        """
        if self.bad_streak < LOST_AFTER_STEPS:
            return math.isfinite(val_loss)
        most = SPIKE_RATIO * min(self.usual_loss, baseline_loss) + SPIKE_MARGIN
        return self.good_steps > 0 and val_loss <= most

    def rejects(self, loss: Tensor, grad_norm: Tensor) -> Tensor:
        """Say on the device whether `judge` will find this step bad."""
        return ~(loss.isfinite() & grad_norm.isfinite() & (loss.double() <= self._most_loss))

    @property
    def _most_loss(self) -> float:
        return SPIKE_RATIO * self.usual_loss + SPIKE_MARGIN

    def judge(self, loss: float, grad_norm: float) -> Action:
        """Record a step's loss and gradient norm, and say what to do with the step."""
        finite = math.isfinite(loss) and math.isfinite(grad_norm)
        if finite and loss <= self._most_loss:
            self.good_steps, self.bad_streak = self.good_steps + 1, 0
            usual = loss if math.isinf(self.usual_loss) else self.usual_loss
            self.usual_loss = usual + (loss - usual) / min(self.good_steps, LOSS_MEMORY_STEPS)
            return "step"
        self.skipped, self.bad_streak = self.skipped + 1, self.bad_streak + 1
        if self.bad_streak < PATIENCE_STEPS:
            return "skip"
        if self.rollbacks == MOST_ROLLBACKS:
            self.diverged = True
            return "diverged"
        self.rollbacks, self.bad_streak = self.rollbacks + 1, 0
        return "roll back"

    def remember(self, model: nn.Module) -> None:
        """Take a snapshot if one is due. Call it at the start, and for each good step."""
        if not self._snapshots or self.good_steps % SNAPSHOT_EVERY_STEPS == 0:
            weights = {key: w.to("cpu", copy=True) for key, w in model.state_dict().items()}
            self._snapshots = [*self._snapshots[-1:], (weights, self.usual_loss)]

    def restore(self, model: nn.Module) -> None:
        """Return to the older snapshot: the trouble may have begun before the newer one."""
        del self._snapshots[1:]
        weights, usual_loss = self._snapshots[0]
        model.load_state_dict(weights)
        self.usual_loss = max(self.usual_loss, usual_loss)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._STATE:
            setattr(self, name, state[name])
