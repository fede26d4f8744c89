"""The feed-forward slot.

Its modules have `forward(x, attention_mask)`, which returns the output, alone or with an auxiliary
loss. `attention_mask` is False at padding, or None.
"""

from typing import Annotated

from pydantic import Field

from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.ffn.dense import Dense
from budgetlm.model.ffn.experts import Experts
from budgetlm.model.ffn.gated import Gated
from budgetlm.model.ffn.none import NoFFN
from budgetlm.model.ffn.product_keys import ProductKeys
from budgetlm.model.ffn.switch import Switch
from budgetlm.model.plugins import OpenTo

FFNSpec = Annotated[
    Dense | Gated | Experts | Switch | ProductKeys | NoFFN,
    Field(discriminator="kind"),
    OpenTo("ffn", FFNKind),
]
