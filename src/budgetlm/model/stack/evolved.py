from typing import TYPE_CHECKING, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budgetlm.model.block import Block
from budgetlm.model.mixer.depthwise import depthwise, shifted
from budgetlm.model.site import (
    BuildContext,
    ForwardContext,
    normal_parameter,
    pick,
    without_padding,
)
from budgetlm.model.stack.base import BlockAt, StackKind
from budgetlm.model.stack.sequential import SequentialStack

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class Evolved(StackKind):
    """The Evolved Transformer's encoder cell (So et al., arXiv:1901.11117), which is two layers.

    The first is a gated unit and then two stages of convolutions. The second is the recipe's own
    block. Narrow branches are padded with zeros, as in the paper.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["evolved"] = "evolved"

    def check(self, model: "ModelSpec") -> None:
        if model.depth % 2:
            raise ValueError("an evolved cell counts as two layers; make model.depth even")
        usual = model.mixer, model.ffn, model.ffn_width
        if any(layer != usual for layer in model.each_layer[::2]):
            raise ValueError(
                "an evolved stack's odd layers are convolutions; name even ones in model.layers"
            )

    def build(self, site: BuildContext, block_at: BlockAt) -> nn.Module:
        return SequentialStack(
            [block_at(layer) if layer % 2 else _front(site) for layer in range(site.depth)]
        )


def _front(site: BuildContext) -> Block:
    branches = GatedUnit(site), TwoStages(site)
    return Block(*branches, site.residual(site), site.residual(site), tokenwise_ffn=False)


class GatedUnit(nn.Module):
    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        self.gate = site.linear(site.width, site.width)
        self.value = site.linear(site.width, site.width, ends_branch=True)

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        x = pick(x, positions)
        return self.value(x) * self.gate(x).sigmoid()


class TwoStages(nn.Module):
    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        wide, narrow = 4 * site.width, max(1, site.width // 2)
        self.causal = site.causal
        self.wide = site.linear(site.width, wide)
        self.narrow = site.linear(3 * site.width, narrow)
        self.norm = site.norm(wide)
        self.taps = normal_parameter(9, wide, std=1 / 3)
        self.output = site.linear(wide, narrow, ends_branch=True)

    def forward(
        self, x: Tensor, attention_mask: Tensor | None, document_ids: Tensor | None = None
    ) -> Tensor:
        unpadded = without_padding(x, attention_mask)
        near = torch.cat(shifted(unpadded, 3, self.causal, document_ids), dim=-1)
        wide = F.relu(self.wide(x))
        both = self.norm(wide + _widened(F.relu(self.narrow(near)), wide))
        both = without_padding(both, attention_mask)
        return _widened(self.output(depthwise(both, self.taps, self.causal, document_ids)), x)


def _widened(x: Tensor, like: Tensor) -> Tensor:
    return F.pad(x, (0, like.shape[-1] - x.shape[-1]))
