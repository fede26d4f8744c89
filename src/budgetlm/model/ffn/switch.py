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
    jitter: Probability = 0.01

    def build(self, site: BuildContext) -> nn.Module:
        return RoutedFFN(site, self, 1, site.ffn_width)
