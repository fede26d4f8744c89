from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor

from budgetlm.model.embedding.base import Band, Embedding, EmbeddingKind, Table
from budgetlm.model.site import BuildContext
from budgetlm.spec import unstored

FINE_TUNING_STD = 0.005
"""The deviation of a saved table: a quarter of BERT's, since a short run leaves more to learn."""


class Lookup(EmbeddingKind):
    """One learned vector per token (Devlin et al., arXiv:1810.04805)."""

    obeys_mask: ClassVar[bool] = True

    kind: Literal["lookup"] = "lookup"
    rescale: Annotated[bool, unstored(False)] = False
    """Save the table as a factor times small weights, which fine-tuning's rates can move."""

    def build(self, site: BuildContext) -> Embedding:
        embedding = RescaledEmbedding if self.rescale else Embedding
        return embedding(site, self, site.table(site.vocab_size))


class RescaledEmbedding(Embedding):
    """A table times a factor: 1 in pretraining and a power of two after, so no output changes."""

    factor: Tensor

    def __init__(self, site: BuildContext, spec: EmbeddingKind, tokens: torch.nn.Module) -> None:
        super().__init__(site, spec, tokens)
        self.register_buffer("factor", torch.ones(1))

    @property
    def table(self) -> Table:
        """The factor is given as a projection, which is cheaper than a scaled copy of the table."""
        weight = self.tokens.get_parameter("weight")
        identity = torch.eye(weight.shape[1], dtype=weight.dtype, device=weight.device)
        return [Band(weight, self.factor * identity)]

    def vectors(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) * self.factor

    def start_pretraining(self) -> None:
        super().start_pretraining()
        self._set_factor(torch.ones_like(self.factor))

    def finish_pretraining(self) -> None:
        std = self.tokens.get_parameter("weight").std() * self.factor
        self._set_factor((std / FINE_TUNING_STD).log2().round().clamp(min=0).exp2())

    @torch.no_grad()
    def _set_factor(self, factor: Tensor) -> None:
        self.tokens.get_parameter("weight").mul_(self.factor / factor)
        self.factor.copy_(factor)
