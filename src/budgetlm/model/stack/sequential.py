from typing import TYPE_CHECKING, ClassVar, Literal, cast

from torch import Tensor, nn

from budgetlm.model.block import Block
from budgetlm.model.site import BuildContext, ForwardContext, pick
from budgetlm.model.stack.base import BlockAt, StackKind, through

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class Sequential(StackKind):
    """Each block once, in order."""

    obeys_mask: ClassVar[bool] = True

    kind: Literal["sequential"] = "sequential"
    sparse_last: bool = False
    """Run the last block's queries and FFN only where a token is predicted: the same result for
    less work (after NarrowBERT, arXiv:2301.04761)."""

    def check(self, model: "ModelSpec") -> None:
        if self.sparse_last and not (ffn := model.each_layer[-1].ffn).tokenwise:
            raise ValueError(
                f"the last layer's {ffn.kind} FFN needs the whole sequence; set "
                "model.stack.sparse_last = false"
            )

    def build(self, site: BuildContext, block_at: BlockAt) -> nn.Module:
        return SequentialStack([block_at(layer) for layer in range(site.depth)], self.sparse_last)


class SequentialStack(nn.Module):
    def __init__(self, blocks: list[Block], sparse_last: bool = False) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.sparse_last = sparse_last

    def forward(
        self, x: Tensor, context: ForwardContext, positions: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        losses: list[Tensor] = []
        if not self.sparse_last or positions is None:
            return pick(through(self.blocks, x, context, losses), positions), losses
        *early, last = cast(list[Block], self.blocks)
        x, extra = last.forward_at(through(early, x, context, losses), context, positions)
        return x, losses + extra
