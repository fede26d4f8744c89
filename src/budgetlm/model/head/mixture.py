from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from budgetlm.model.embedding.base import Table
from budgetlm.model.flops import param_count
from budgetlm.model.head.base import Head, HeadKind, table_logits
from budgetlm.model.head.losses import IGNORED
from budgetlm.model.site import BuildContext


class Mixture(HeadKind):
    """A weighted mean of several softmaxes over the tied table (Yang et al., arXiv:1711.03953).

    Its logits are log probabilities.
    """

    samples: ClassVar[bool] = False

    kind: Literal["mixture"] = "mixture"
    components: Annotated[int, Field(ge=2, le=256)] = 15
    """The number of softmaxes."""

    def build(self, site: BuildContext) -> Head:
        return MixtureHead(site, self.components)


class MixtureHead(Head):
    def __init__(self, site: BuildContext, components: int) -> None:
        super().__init__(site)
        self.components = components
        self.prior = site.linear(site.width, components)
        self.contexts = site.linear(site.width, components * site.width)

    def _each(self, hidden: Tensor, table: Table) -> Iterator[Tensor]:
        """Yield each component's log probabilities. One at a time, they stay in a CPU's cache."""
        for context in self.scaled(self.contexts(hidden).tanh()).chunk(self.components, dim=-1):
            yield table_logits(context.contiguous(), table).float().log_softmax(-1)

    def _mixed(self, hidden: Tensor, each: list[Tensor]) -> Tensor:
        weights = self.prior(hidden).float().log_softmax(-1)
        return torch.logsumexp(torch.stack(each, dim=-1) + weights.unsqueeze(-2), dim=-1)

    def forward(self, hidden: Tensor, table: Table) -> Tensor:
        return self._mixed(hidden, list(self._each(hidden, table)))

    def loss(self, hidden: Tensor, table: Table, targets: Tensor) -> Tensor:
        wanted = targets.clamp(min=0).unsqueeze(-1)
        own = self._mixed(hidden, [each.gather(-1, wanted) for each in self._each(hidden, table)])
        return -(own.squeeze(-1) * (targets != IGNORED)).sum()

    def products(self, table: Table, share: float) -> float:
        return param_count(self) + self.components * super().products(table, share)
