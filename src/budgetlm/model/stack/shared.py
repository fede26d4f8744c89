from typing import TYPE_CHECKING, ClassVar, Literal

from torch import Tensor, nn

from budgetlm.model.block import Block
from budgetlm.model.flops import macs_per_token
from budgetlm.model.site import BuildContext, ForwardContext, pick
from budgetlm.model.stack.base import BlockAt, StackKind, refuse_overrides, through

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class Shared(StackKind):
    """One block, norms included, run `depth` times (ALBERT: Lan et al., arXiv:1909.11942)."""

    obeys_mask: ClassVar[bool] = True

    kind: Literal["shared"] = "shared"

    def check(self, model: "ModelSpec") -> None:
        refuse_overrides(model)

    def build(self, site: BuildContext, block_at: BlockAt) -> nn.Module:
        return SharedStack(block_at(site.depth - 1), site.depth)


class SharedStack(nn.Module):
    def __init__(self, block: Block, passes: int) -> None:
        super().__init__()
        self.block, self.passes = block, passes

    def forward(
        self, x: Tensor, context: ForwardContext, positions: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        losses: list[Tensor] = []
        return pick(through([self.block] * self.passes, x, context, losses), positions), losses

    def macs_per_token(self, length: float) -> float:
        return self.passes * macs_per_token(self.block, length)
