from collections.abc import Iterable
from typing import Annotated, Any

from torch import nn

from budgetlm.spec import NonNegative, Positive, Spec, unstored


class OptimKind(Spec):
    lr: Positive
    """The peak learning rate."""
    weight_decay: NonNegative = 0.01
    """Of matrices only, never of norms, biases or scalars."""
    clip: NonNegative = 1.0
    """The largest gradient norm; 0 turns clipping off."""
    spelling_ratio: Annotated[NonNegative, unstored(0.0)] = 0.0
    """The rate, over `lr`, at which tokens spelled alike learn from each other; 0 for never."""

    def groups(self, parameters: Iterable[nn.Parameter], lr: float) -> list[dict[str, Any]]:
        every = list(parameters)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in every if p.ndim >= 2], "weight_decay": self.weight_decay},
            {"params": [p for p in every if p.ndim < 2], "weight_decay": 0.0},
        ]
        return [group | {"peak_lr": lr} for group in groups]
