"""The AdamW optimiser."""

from collections.abc import Iterable
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import nn
from torch.optim import Optimizer

from budgetlm.optim.base import OptimKind
from budgetlm.spec import Positive, Probability


class AdamKind(OptimKind):
    """The base of the optimisers that train some or all parameters with AdamW."""

    betas: list[Probability] = Field(default=[0.9, 0.98], min_length=2, max_length=2)
    """AdamW's decay rates for the running means of the gradient and of its square."""
    eps: Positive = 1e-8
    """The term that AdamW adds to its denominator."""

    def adamw(self, parameters: Iterable[nn.Parameter], lr: float) -> Optimizer:
        betas = self.betas[0], self.betas[1]
        return torch.optim.AdamW(self.groups(parameters, lr), lr, betas, self.eps, fused=True)


class AdamW(AdamKind):
    """Adam with decoupled weight decay (Loshchilov and Hutter, arXiv:1711.05101)."""

    tuned_lr: ClassVar[float] = 2e-3
    """The rate that `sizing` scales if a recipe leaves `lr` open. It leads to Cramming's 1e-3."""

    kind: Literal["adamw"] = "adamw"

    def build(self, model: nn.Module, dtype: torch.dtype) -> list[Optimizer]:
        return [self.adamw(model.parameters(), self.lr)]
