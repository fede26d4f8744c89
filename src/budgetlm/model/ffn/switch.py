from typing import Literal

from torch import nn

from budgetlm.model.ffn.routing import Capacity, RoutedFFN, RoutedKind
from budgetlm.model.site import BuildContext
from budgetlm.spec import Probability


class Switch(RoutedKind):
    """One expert for each token, scaled by its probability (Fedus et al., arXiv:2101.03961).

    `RoutedKind` has the departures.
    """

    kind: Literal["switch"] = "switch"
    capacity: Capacity = 1.2
    """An expert's room in training, over its even share of the choices in `model.length` tokens."""
    jitter: Probability = 0.01
    """In training, the router's input is multiplied by a random number this near to 1."""

    def build(self, site: BuildContext) -> nn.Module:
        return RoutedFFN(site, self, 1, site.ffn_width)
