"""The embedding slot, which turns token ids into vectors of (batch, length, width).

Its modules have `forward(ids, attention_mask, segments, offsets)`, where `offsets` is what the
position slot adds, or None. Their `table` is what a head may tie to.
"""

from typing import Annotated

from pydantic import Field

from budgetlm.model.embedding.adaptive import AdaptiveInput
from budgetlm.model.embedding.base import EmbeddingKind
from budgetlm.model.embedding.factorised import Factorised
from budgetlm.model.embedding.lookup import Lookup
from budgetlm.model.plugins import OpenTo

EmbeddingSpec = Annotated[
    Lookup | Factorised | AdaptiveInput,
    Field(discriminator="kind"),
    OpenTo("embedding", EmbeddingKind),
]
