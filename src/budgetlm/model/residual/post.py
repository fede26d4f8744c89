from typing import ClassVar, Literal

from torch import Tensor

from budgetlm.model.residual.base import Residual, ResidualKind
from budgetlm.model.site import BuildContext


class Post(ResidualKind):
    """A norm after each sum (Vaswani et al., arXiv:1706.03762)."""

    obeys_mask: ClassVar[bool] = True

    kind: Literal["post"] = "post"

    def build(self, site: BuildContext) -> Residual:
        return PostNorm(site)


class PostNorm(Residual):
    def __init__(self, site: BuildContext) -> None:
        super().__init__(site)
        self.norm = site.norm(site.width)

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        return self.norm(super().leave(x, branch))
