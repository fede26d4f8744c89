from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from budgetlm.model.residual.base import Residual, ResidualKind
from budgetlm.model.site import BuildContext


class Fixup(ResidualKind):
    """No norms, but a careful start, scalar shifts and scales (Zhang et al., arXiv:1901.09321).

    A branch's last matrix starts at zero. With B branches of m matrices, the others are scaled by
    B^(-1/(2m-2)); every mixer counts as attention's four. The head does not start at zero, since
    it may be the embedding.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["fixup"] = "fixup"

    def branch_site(self, site: BuildContext, matrices: int) -> BuildContext:
        gain = (2 * site.depth) ** (-1 / (2 * matrices - 2))
        return replace(site, gain=gain, zero_outputs=True, linear_type=ShiftedLinear)

    def build(self, site: BuildContext) -> Residual:
        return Rescaled(site)


class ShiftedLinear(nn.Linear):
    """A linear layer with one learned scalar added to its input, and another to its output."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.shifts = nn.Parameter(torch.zeros(2))

    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input + self.shifts[0])
        return output + self.shifts[1]


class Rescaled(Residual):
    def __init__(self, site: BuildContext) -> None:
        super().__init__(site)
        self.scale = nn.Parameter(torch.ones(1))

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        return super().leave(x, self.scale * branch)
