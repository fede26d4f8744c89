"""Learning rate and batch size as functions of the clock's progress."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from budgetlm.spec import Share, Spec

BatchSize = Annotated[int, Field(gt=0, le=2**20)]


class Schedule(Spec):
    """A straight rise, a plateau and a straight fall to zero, in shares of the budget."""

    warmup: Share = 0.03
    decay: Share = 0.7
    start: Share = 0.0
    """The share of the peak rate at which the rise begins."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.warmup + self.decay > 1 + 1e-9:
            raise ValueError("schedule.warmup and schedule.decay add up to more than 1; lower one")
        return self

    def factor(self, progress: float) -> float:
        if progress < self.warmup:
            return self.start + (1 - self.start) * progress / self.warmup
        return min(1.0, (1 - progress) / self.decay) if self.decay else 1.0


class BatchSpec(Spec):
    size: BatchSize
    """The number of sequences in one optimiser step, once the ramp is over."""
    micro: BatchSize | None = None
    """The number of sequences in one forward pass. Left open, it is fitted to memory."""
    ramp: Share = 0.0
    """The share of the budget over which the batch grows from `start` to `size`."""
    start: BatchSize | None = None
    """The first batch of a ramp, and the step in which it grows: size / 64, or at least 8."""

    def size_at(self, progress: float) -> int:
        """Return the number of sequences in a step at this point of the run."""
        if progress >= self.ramp:
            return self.size
        start = self.start or max(8, self.size // 64)
        stage = math.floor(progress / self.ramp * (self.size / start - 1)) + 1
        return min(self.size, max(1, stage) * start)
