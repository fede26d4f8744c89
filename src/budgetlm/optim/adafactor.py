"""The Adafactor optimiser."""

from typing import ClassVar, Literal

import torch
from torch import nn
from torch.optim import Optimizer

from budgetlm.optim.base import OptimKind
from budgetlm.spec import NonNegative


class Adafactor(OptimKind):
    """No momentum, and second moments by row and column (Shazeer and Stern, arXiv:1804.04235).

    `lr` is relative: a step moves a tensor by that share of its own size, so one that starts at
    zero moves very slowly. As in the paper, the share never exceeds 1/sqrt(steps). This is torch's
    implementation, which adds its epsilon after the running mean and not before.
    """

    tuned_lr: ClassVar[float] = 0.12
    """The rate that `sizing` scales if a recipe leaves `lr` open."""

    kind: Literal["adafactor"] = "adafactor"
    weight_decay: NonNegative = 0.0
    """The weight decay of matrices. Norms, biases and scalars get none."""
    clip: NonNegative = 0.0
    """The largest gradient norm. It is 0, or off, since Adafactor clips its updates instead."""

    def build(self, model: nn.Module, dtype: torch.dtype) -> list[Optimizer]:
        return [torch.optim.Adafactor(self.groups(model.parameters(), self.lr), lr=self.lr)]
