from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from budgetlm.model.embedding.base import Band, Embedding, EmbeddingKind, Table, projection
from budgetlm.model.site import BuildContext


class Factorised(EmbeddingKind):
    """Narrow vectors and one matrix that widens them (ALBERT: Lan et al., arXiv:1909.11942).

    As in Narang et al., positions are added after widening, and a tied head shares both factors.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["factorised"] = "factorised"
    shrink: Annotated[float, Field(gt=1, le=1024)] = 6.0
    """The model's width over a vector's: 6 gives the paper's 128 at 768."""

    def build(self, site: BuildContext) -> Embedding:
        return FactorisedEmbedding(site, self)


class FactorisedEmbedding(Embedding):
    def __init__(self, site: BuildContext, spec: Factorised) -> None:
        inner = max(1, round(site.width / spec.shrink))
        super().__init__(site, spec, site.table(site.vocab_size, inner))
        self.widen = projection(site, inner)

    @property
    def table(self) -> Table:
        return [Band(self.tokens.get_parameter("weight"), self.widen.weight)]

    def vectors(self, ids: Tensor) -> Tensor:
        return self.widen(self.tokens(ids))
