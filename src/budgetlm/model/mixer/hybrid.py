from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.mixer.attention import SelfAttention
from budgetlm.model.mixer.base import AttendingKind
from budgetlm.model.mixer.mamba import StateSpace, StateSpaceKind
from budgetlm.model.site import BuildContext, ForwardContext


class Hybrid(StateSpaceKind, AttendingKind):
    """Mamba-2 and attention side by side in each block (Falcon-H1: Zuo et al., arXiv:2507.22448).

    Both read both ways, as `mamba` describes. Every head has its own keys and values, and there
    are none of that paper's multipliers on the branches.
    """

    kind: Literal["hybrid"] = "hybrid"
    expand: Annotated[float, Field(gt=0, le=16)] = 1.5
    """The state-space channels over the model's width, rounded to heads of `model.head_dim`."""

    def build(self, site: BuildContext) -> nn.Module:
        return SideBySide(site, self)


class SideBySide(nn.Module):
    def __init__(self, site: BuildContext, spec: Hybrid) -> None:
        super().__init__()
        self.attention = SelfAttention(site)
        self.state_space = StateSpace(site, spec)

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        return self.attention(x, context, positions) + self.state_space(x, context, positions)
