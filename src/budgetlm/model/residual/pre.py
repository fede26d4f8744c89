from typing import ClassVar, Literal

from torch import Tensor, nn

from budgetlm.model.residual.base import Residual, ResidualKind
from budgetlm.model.site import BuildContext


class Pre(ResidualKind):
    """A norm before each branch and one at the end (Xiong et al., arXiv:2002.04745)."""

    obeys_mask: ClassVar[bool] = True

    kind: Literal["pre"] = "pre"
    first_norm: bool = True
    """Normalise the first mixer's input.

    ModernBERT (arXiv:2412.13663) does not, since its embedding has just been normalised.
    """

    def build(self, site: BuildContext) -> Residual:
        return PreNorm(site)

    def build_first(self, site: BuildContext) -> Residual:
        return PreNorm(site) if self.first_norm else Residual(site)

    def build_final(self, site: BuildContext) -> nn.Module:
        return site.norm(site.width)


class PreNorm(Residual):
    def __init__(self, site: BuildContext) -> None:
        super().__init__(site)
        self.norm = site.norm(site.width)

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x)
