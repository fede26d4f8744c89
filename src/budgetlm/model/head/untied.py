from typing import Literal

from torch import Tensor, nn

from budgetlm.model.embedding.base import Table
from budgetlm.model.head.base import Head, HeadKind
from budgetlm.model.site import BuildContext


class Untied(HeadKind):
    """Logits from a table of their own, as in T5 1.1 and the models of arXiv:2310.19956."""

    kind: Literal["untied"] = "untied"

    def build(self, site: BuildContext) -> Head:
        return UntiedHead(site)


class UntiedHead(Head):
    def __init__(self, site: BuildContext) -> None:
        super().__init__(site)
        self.weight = nn.Parameter(site.table(site.vocab_size).weight)

    def factors(self, hidden: Tensor, table: Table) -> tuple[Tensor, Tensor, None]:
        return self.scaled(hidden), self.weight, None

    def products(self, table: Table, share: float) -> float:
        return share * self.weight.numel()
