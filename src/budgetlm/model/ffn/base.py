from typing import ClassVar

from torch import nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.site import BuildContext


class FFNKind(ComponentSpec):
    """The base of the feed-forward slot's kinds."""

    usual_ratio: ClassVar[int] = 4
    """`ffn_width` over `width`, where a recipe leaves `ffn_width` open."""
    tokenwise: ClassVar[bool] = True
    """Whether a token's output depends on that token alone."""

    def build(self, site: BuildContext) -> nn.Module | None:
        raise NotImplementedError
