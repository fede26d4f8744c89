"""The keys that every optimiser has."""

from collections.abc import Iterable
from typing import Annotated, Any

from torch import nn

from budgetlm.spec import NonNegative, Positive, Spec, unstored


class OptimKind(Spec):
    """The base of the optimisers. A subclass adds `tuned_lr` and `build(model, dtype)`."""

    lr: Positive
    """The peak learning rate."""
    weight_decay: NonNegative = 0.01
    """The weight decay of matrices. Norms, biases and scalars get none."""
    clip: NonNegative = 1.0
    """The largest gradient norm; 0 turns clipping off."""
    spelling_ratio: Annotated[NonNegative, unstored(0.0)] = 0.0
    """The rate, as a multiple of `lr`, at which tokens spelled alike share updates; 0 is off."""

    def groups(self, parameters: Iterable[nn.Parameter], lr: float) -> list[dict[str, Any]]:
        """Make two parameter groups: matrices with weight decay, and the rest without."""
        every = list(parameters)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in every if p.ndim >= 2], "weight_decay": self.weight_decay},
            {"params": [p for p in every if p.ndim < 2], "weight_decay": 0.0},
        ]
        return [group | {"peak_lr": lr} for group in groups]
