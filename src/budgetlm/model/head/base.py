from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.embedding.base import Band, Table
from budgetlm.model.head.losses import Sample, linear_loss, sampled_logits, summed_loss
from budgetlm.model.site import BuildContext


class HeadKind(ComponentSpec):
    """The base of the head slot's kinds."""

    samples: ClassVar[bool] = True
    """Whether it can train on a sampled softmax."""

    def build(self, site: BuildContext) -> "Head":
        raise NotImplementedError


class Head(nn.Module):
    """A head whose logits are one matrix product, of the `factors` that a subclass gives."""

    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        self.scale = site.width**-0.5 if site.init.unit_tables else None

    def scaled(self, hidden: Tensor) -> Tensor:
        return hidden if self.scale is None else hidden * self.scale

    def start_from(self, log_frequencies: Tensor) -> None:
        """Initialise from each token's log unigram frequency, once before training."""

    def factors(self, hidden: Tensor, table: Table) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the input, matrix and bias of the product that gives the logits."""
        raise NotImplementedError

    def forward(self, hidden: Tensor, table: Table) -> Tensor:
        return F.linear(*self.factors(hidden, table))

    def loss(self, hidden: Tensor, table: Table, targets: Tensor) -> Tensor:
        """Return the cross-entropy, summed over the targets that are not IGNORED."""
        return linear_loss(*self.factors(hidden.flatten(0, 1), table), targets.flatten())

    def scores(
        self, hidden: Tensor, table: Table, targets: Tensor, sample: Sample | None
    ) -> tuple[Tensor, Tensor]:
        """Return logits (count, columns) over a sample or all tokens, and each target's column.

        It is never compiled, since samples differ in size.
        """
        if sample is None:
            return self(hidden.flatten(0, 1), table), targets.flatten()
        return sampled_logits(*self.factors(hidden.flatten(0, 1), table), targets.flatten(), sample)

    def products(self, table: Table, share: float) -> float:
        """Count the multiply-adds of one prediction over a share of the vocabulary."""
        return sum(
            share * vectors.numel() + (0 if widen is None else widen.numel())
            for vectors, widen in table
        )


class WholeHead(Head):
    """A head that computes its logits in `forward`, in any way."""

    def loss(self, hidden: Tensor, table: Table, targets: Tensor) -> Tensor:
        return summed_loss(self(hidden.flatten(0, 1), table), targets.flatten())


def narrowed(hidden: Tensor, band: Band) -> Tensor:
    return hidden if band.projection is None else hidden @ band.projection


def band_logits(hidden: Tensor, band: Band) -> Tensor:
    return F.linear(narrowed(hidden, band), band.vectors)


def table_logits(hidden: Tensor, table: Table) -> Tensor:
    parts = [band_logits(hidden, band) for band in table]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)
