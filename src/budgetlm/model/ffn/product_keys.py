from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.flops import param_count
from budgetlm.model.site import BuildContext, normal_parameter


class ProductKeys(FFNKind):
    """A large table of values, searched by the halves of a query (Lample et al., arXiv:1907.05242).

    As in that paper, no loss evens out its use: normalising the queries does. A LayerNorm replaces
    its batch norm, which padding would disturb. The values have dense gradients and the model's
    learning rate, where the paper has sparse ones and a higher rate.
    """

    kind: Literal["product_keys"] = "product_keys"
    keys: Annotated[int, Field(ge=2, le=4096)] | None = None
    """The keys for each half, which index keys x keys values. Left open, it is 2/3 of the width."""
    heads: Annotated[int, Field(gt=0, le=64)] = 4
    """The number of queries that each token makes."""
    top: Annotated[int, Field(ge=2, le=256)] = 32
    """The number of values that each head reads. It is capped at `keys`."""

    def build(self, site: BuildContext) -> nn.Module:
        keys = self.keys or max(2, site.width * 2 // 3)
        return Memory(site, keys, self.heads, min(self.top, keys))


class Memory(nn.Module):
    def __init__(self, site: BuildContext, keys: int, heads: int, top: int) -> None:
        super().__init__()
        half = max(4, site.width // 4)
        self.top = top
        self.query = site.linear(site.width, heads * 2 * half)
        self.keys = normal_parameter(heads, 2, keys, half, std=half**-0.5)
        self.values = normal_parameter(
            keys**2, site.width, std=0.0 if site.zero_outputs else site.width**-0.5
        )
        self.idle_params = max(0, keys**2 - heads * top) * site.width

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        heads, _, keys, half = self.keys.shape
        query = F.layer_norm(self.query(x).unflatten(-1, (heads, 2, half)), (half,))
        # The best pairs of keys are among the pairs of each half's best.
        scores, found = torch.einsum("blhsd,hskd->blhsk", query, self.keys).float().topk(self.top)
        best, pair = (scores[..., 0, :, None] + scores[..., 1, None, :]).flatten(-2).topk(self.top)
        first = found[..., 0, :].gather(-1, pair // self.top)
        slots = first * keys + found[..., 1, :].gather(-1, pair % self.top)
        bags = (-1, heads * self.top)
        weights = best.softmax(-1).to(self.values.dtype).reshape(bags)
        read = F.embedding_bag(
            slots.reshape(bags), self.values, per_sample_weights=weights, mode="sum"
        )
        return read.view(x.shape)

    def macs_per_token(self, length: float) -> float:
        return param_count(self) - self.idle_params
