from typing import Literal

from torch import Tensor, nn

from budgetlm.model.activations import ACTIVATIONS, Activation
from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.site import BuildContext


class Dense(FFNKind):
    """Two matrices around an activation (Vaswani et al., arXiv:1706.03762)."""

    kind: Literal["dense"] = "dense"
    activation: Activation = "gelu"
    """The activation between the two matrices."""

    def build(self, site: BuildContext) -> nn.Module:
        return DenseFFN(site, self.activation)


class DenseFFN(nn.Module):
    def __init__(self, site: BuildContext, activation: Activation) -> None:
        super().__init__()
        self.up = site.linear(site.width, site.ffn_width)
        self.activation = ACTIVATIONS[activation]
        self.down = site.linear(site.ffn_width, site.width, ends_branch=True)

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return self.down(self.activation(self.up(x)))
