from typing import ClassVar

from torch import nn

from budgetlm.model.component import Member
from budgetlm.model.site import Site


class FFNKind(Member):
    usual_ratio: ClassVar[int] = 4
    """`ffn_width` over `width`, where a recipe leaves `ffn_width` open."""
    tokenwise: ClassVar[bool] = True
    """Whether a token's output depends on that token alone."""

    def build(self, site: Site) -> nn.Module | None:
        raise NotImplementedError
