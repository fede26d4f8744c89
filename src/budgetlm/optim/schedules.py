"""Learning rate and batch size as functions of the clock's progress."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from budgetlm.spec import Share, Spec, unstored

BatchSize = Annotated[int, Field(gt=0, le=2**20)]


class Schedule(Spec):
    """The learning rate's linear warm-up, plateau and linear decay to zero."""

    warmup: Share = 0.03
    """The share of the budget, at its start, over which the rate rises to its peak."""
    decay: Share = 0.7
    """The share of the budget, at its end, over which the rate falls to zero."""
    start: Share = 0.0
    """The share of the peak rate at which the warm-up begins."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.warmup + self.decay > 1 + 1e-9:
            raise ValueError("schedule.warmup and schedule.decay add up to more than 1; lower one")
        return self

    def factor(self, progress: float) -> float:
        """Return the learning rate at this point of the run, as a share of its peak."""
        if progress < self.warmup:
            return self.start + (1 - self.start) * progress / self.warmup
        return min(1.0, (1 - progress) / self.decay) if self.decay else 1.0


class BatchSpec(Spec):
    """How many sequences a step has, and how many of them go through the model at once."""

    size: BatchSize
    """The number of sequences in one optimiser step, once the ramp is over."""
    micro: BatchSize | None = None
    """The number of sequences in one forward pass. Left open, it is fitted to memory."""
    ramp: Share = 0.0
    """The share of the budget over which the batch grows from `start` to `size`."""
    start: BatchSize | None = None
    """A ramp's first batch size, and its increment. Left open: `size` / 64, but at least 8."""
    long_share: Annotated[float, Field(gt=0, le=1), unstored(0.1)] = 0.1
    """The share of the budget, at its end, that trains at `model.long_length`, if that is set.

    A step then has fewer sequences, and about as many tokens.
    """

    def size_at(self, progress: float) -> int:
        """Return the number of sequences in a step at this point of the run."""
        if progress >= self.ramp:
            return self.size
        start = self.start or max(8, self.size // 64)
        stage = math.floor(progress / self.ramp * (self.size / start - 1)) + 1
        return min(self.size, max(1, stage) * start)
