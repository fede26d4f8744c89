from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from budgetlm.model.ffn.routing import RoutedFFN, RoutedKind
from budgetlm.model.site import BuildContext


class Experts(RoutedKind):
    """A sparse mixture of experts (Shazeer et al., arXiv:1701.06538).

    The gate is GShard's (arXiv:2006.16668), as in Narang et al., but never skips a second expert
    at random. Each expert has `ffn_width` / `top` units, so a token passes through `ffn_width`.
    `RoutedKind` has the other departures.
    """

    kind: Literal["experts"] = "experts"
    top: Annotated[int, Field(ge=2, le=64)] = 2
    """The number of experts that each token is sent to."""

    def build(self, site: BuildContext) -> nn.Module:
        if self.top > self.experts:
            raise ValueError(
                f"{self.experts} experts are too few for a top of {self.top}; add some"
            )
        return RoutedFFN(site, self, self.top, max(1, site.ffn_width // self.top))
