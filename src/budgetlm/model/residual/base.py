from typing import Annotated, Literal

from torch import Tensor, nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.site import BuildContext
from budgetlm.spec import Positive, unstored


class ResidualKind(ComponentSpec):
    """The base of the residual slot's kinds."""

    eps: Positive = 1e-6
    """The small number that every norm adds to the variance."""
    norm: Annotated[Literal["layer", "rms"], unstored("layer")] = "layer"
    """LayerNorm, or RMSNorm (Zhang and Sennrich, arXiv:1910.07467), with no centring or bias."""

    def build_norm(self, width: int, bias: bool) -> nn.Module:
        if self.norm == "rms":
            return RMSNorm(width, eps=self.eps)
        return nn.LayerNorm(width, eps=self.eps, bias=bias)

    def branch_site(self, site: BuildContext, matrices: int) -> BuildContext:
        """Adapt the context in which a branch of so many consecutive matrices is built."""
        return site

    def build(self, site: BuildContext) -> "Residual":
        raise NotImplementedError

    def build_first(self, site: BuildContext) -> "Residual":
        """Build the residual around the first block's mixer."""
        return self.build(site)

    def build_final(self, site: BuildContext) -> nn.Module:
        """Build the module that follows the last block."""
        return nn.Identity()


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))  # torch's fused kernel needs them alike


class Residual(nn.Module):
    """The plain sum. `enter` gives a branch its input, and `leave` adds its output."""

    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        self.dropout = nn.Dropout(site.dropout)

    def enter(self, x: Tensor) -> Tensor:
        return x

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + self.dropout(branch)
