from typing import ClassVar, Literal

from torch import Tensor, nn

from budgetlm.model.activations import ACTIVATIONS, Activation
from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.site import BuildContext


class Gated(FFNKind):
    """Gated feed-forward layer (Shazeer, arXiv:2002.05202).

    `ffn_width` counts hidden units, so the layer holds 3 x width x ffn_width weights.
    """

    usual_ratio: ClassVar[int] = 2

    kind: Literal["gated"] = "gated"
    activation: Activation = "gelu"
    """The activation of the gate: `gelu` makes GEGLU, and `silu` SwiGLU."""

    def build(self, site: BuildContext) -> nn.Module:
        return GatedFFN(site, self.activation)


class GatedFFN(nn.Module):
    def __init__(self, site: BuildContext, activation: Activation) -> None:
        super().__init__()
        self.up = site.linear(site.width, 2 * site.ffn_width)
        self.activation = ACTIVATIONS[activation]
        self.down = site.linear(site.ffn_width, site.width, ends_branch=True)

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        gate, value = self.up(x).chunk(2, dim=-1)
        return self.down(self.activation(gate) * value)
