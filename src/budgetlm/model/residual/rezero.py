from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from torch import Tensor, nn

from budgetlm.model.residual.base import Residual, ResidualKind
from budgetlm.model.site import BuildContext

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class ReZero(ResidualKind):
    """Each branch times a learned scalar, at first zero (Bachlechner et al., arXiv:2003.04887).

    As in Narang et al., a block's two branches each have their own.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["rezero"] = "rezero"
    normed: bool = False
    """Also have pre-norm's norms, which the paper leaves out."""

    def check(self, model: "ModelSpec") -> None:
        if model.init.zero_outputs:
            raise ValueError(
                "a branch that starts at zero times ReZero's zero never gets a gradient; set "
                "model.init.zero_outputs = false"
            )

    def build(self, site: BuildContext) -> Residual:
        return FromZero(site, self.build_final(site))

    def build_final(self, site: BuildContext) -> nn.Module:
        return site.norm(site.width) if self.normed else nn.Identity()


class FromZero(Residual):
    def __init__(self, site: BuildContext, norm: nn.Module) -> None:
        super().__init__(site)
        self.norm = norm
        self.scale = nn.Parameter(torch.zeros(1))

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x)

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        return super().leave(x, self.scale * branch)
