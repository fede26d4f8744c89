from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.embedding.base import Band, Embedding, EmbeddingKind, Table, projection
from budgetlm.model.site import BuildContext

Cut = Annotated[float, Field(gt=0, lt=1)]
Shrink = Annotated[float, Field(ge=1, le=1024)]


class AdaptiveInput(EmbeddingKind):
    """Narrower vectors for rarer tokens (Baevski and Auli, arXiv:1809.10853).

    Token ids are ranked by frequency, so a band is a run of ids. The defaults are the proportions
    of Narang et al., who also give a band at the model's full width no projection.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["adaptive"] = "adaptive"
    cuts: Annotated[tuple[Cut, ...], Field(strict=False, min_length=1, max_length=8)] = (
        0.0778,
        0.2646,
    )
    """The shares of the vocabulary at which the later bands begin."""
    shrink: Annotated[tuple[Shrink, ...], Field(strict=False)] = (3.0, 12.0)
    """For each later band, the model's width over that of its vectors."""

    @property
    def bands(self) -> int:
        return len(self.cuts) + 1

    def build(self, site: BuildContext) -> Embedding:
        if len(self.shrink) != len(self.cuts):
            raise ValueError("model.embedding.shrink needs one number for each of the cuts")
        edges = [0, *(round(cut * site.vocab_size) for cut in self.cuts), site.vocab_size]
        counts = [end - start for start, end in pairwise(edges)]
        if min(counts) < 1:
            raise ValueError(
                "model.embedding.cuts leave a band without tokens; give rising shares, wider apart"
            )
        widths = [max(1, round(site.width / by)) for by in (1, *self.shrink)]
        return AdaptiveEmbedding(site, self, BandedTokens(site, counts, widths))


class BandedTokens(nn.Module):
    """A table for each band of the vocabulary, widened to the model's width."""

    def __init__(self, site: BuildContext, counts: list[int], widths: list[int]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(map(site.table, counts, widths))
        self.widen = nn.ModuleList(
            nn.Identity() if inner == site.width else projection(site, inner) for inner in widths
        )

    def bands(self) -> Table:
        return [
            Band(table.get_parameter("weight"), getattr(widen, "weight", None))
            for table, widen in zip(self.tables, self.widen, strict=True)
        ]

    def forward(self, ids: Tensor) -> Tensor:
        """Look every id up in every band, which keeps shapes static."""
        start, found = 0, None
        for vectors, widen in self.bands():
            own = F.embedding((ids - start).clamp(0, len(vectors) - 1), vectors)
            own = own if widen is None else F.linear(own, widen)
            found = own if found is None else torch.where(ids.unsqueeze(-1) >= start, own, found)
            start += len(vectors)
        assert found is not None
        return found


class AdaptiveEmbedding(Embedding):
    tokens: BandedTokens

    @property
    def table(self) -> Table:
        return self.tokens.bands()
