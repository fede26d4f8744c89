from typing import Literal

import torch
from torch import Tensor, nn

from budgetlm.model.embedding.base import Table
from budgetlm.model.head.base import Head, HeadKind, WholeHead, narrowed, table_logits
from budgetlm.model.site import BuildContext


class Tied(HeadKind):
    """Logits from the embedding table (Press and Wolf, arXiv:1608.05859)."""

    kind: Literal["tied"] = "tied"
    transform: bool = False
    """Put BERT's matrix, GELU and norm before the table."""
    bias: Literal["none", "zero", "unigram"] = "none"
    """Whether there is an output bias, and where it starts."""

    def build(self, site: BuildContext) -> Head:
        return (TiedHead if site.bands == 1 else BandedHead)(site, self)


class TiedHead(Head):
    def __init__(self, site: BuildContext, spec: Tied) -> None:
        super().__init__(site)
        self.transform = nn.Sequential()
        if spec.transform:
            self.transform.extend(
                [site.linear(site.width, site.width), nn.GELU(), site.norm(site.width)]
            )
        self.bias = None if spec.bias == "none" else nn.Parameter(torch.zeros(site.vocab_size))
        self.unigram = spec.bias == "unigram"

    @torch.no_grad()
    def start_from(self, log_frequencies: Tensor) -> None:
        if self.unigram and self.bias is not None:
            self.bias.copy_(log_frequencies)

    def factors(self, hidden: Tensor, table: Table) -> tuple[Tensor, Tensor, Tensor | None]:
        return narrowed(self.scaled(self.transform(hidden)), table[0]), table[0].vectors, self.bias


class BandedHead(WholeHead, TiedHead):
    def forward(self, hidden: Tensor, table: Table) -> Tensor:
        logits = table_logits(self.scaled(self.transform(hidden)), table)
        return logits if self.bias is None else logits + self.bias

    def factors(self, hidden: Tensor, table: Table) -> tuple[Tensor, Tensor, Tensor | None]:
        whole = [vectors if widen is None else vectors @ widen.T for vectors, widen in table]
        return self.scaled(self.transform(hidden)), torch.cat(whole), self.bias
