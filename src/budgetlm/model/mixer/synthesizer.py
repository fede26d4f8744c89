from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.flops import macs_of_parts
from budgetlm.model.mixer.attention_core import AttentionCore, for_queries, scaled_products
from budgetlm.model.mixer.base import MixerKind
from budgetlm.model.position.base import PositionHook
from budgetlm.model.position.rotary import rotated
from budgetlm.model.site import BuildContext, ForwardContext, normal_parameter, pick


class Synthesizer(MixerKind):
    """Attention whose logits compare no pair of tokens (Tay et al., arXiv:2005.00743).

    It has a logit for each position, so sequences cannot be longer than in training. As in
    Narang et al., the dense form's first layer is the query's matrix, and all heads share its
    second.
    """

    kind: Literal["synthesizer"] = "synthesizer"
    logits: Literal["dense", "random", "factorised"] = "dense"
    """Project the logits from each token, learn one for each pair of positions, or factorise."""
    blend: Literal["alone", "plus", "plus_alpha"] = "alone"
    """Add the usual products of queries and keys, or mix them in by a learned share."""
    rank: Annotated[int, Field(gt=0, le=8192)] = 16
    """The rank of factorised logits."""

    @property
    def position_hooks(self) -> tuple[PositionHook, ...]:
        return ("logits",) if self.blend == "alone" else ("logits", "queries")

    def max_length(self, training_length: int) -> int:
        return training_length

    def build(self, site: BuildContext) -> nn.Module:
        return SyntheticAttention(site, self)


class DenseLogits(nn.Module):
    def __init__(self, site: BuildContext, rank: int) -> None:
        super().__init__()
        self.heads, self.places = site.heads, site.linear(site.head_dim, site.length)

    def forward(self, query: Tensor, length: int, positions: Tensor | None) -> Tensor:
        return self.places(F.relu(query))[..., :length].transpose(1, 2)

    def macs_per_token(self, length: float) -> float:
        return self.heads * self.places.weight.numel()


class RandomLogits(nn.Module):
    def __init__(self, site: BuildContext, rank: int) -> None:
        super().__init__()
        self.pairs = normal_parameter(site.heads, site.length, site.length, std=site.length**-0.5)

    def forward(self, query: Tensor | None, length: int, positions: Tensor | None) -> Tensor:
        return for_queries(self.pairs[:, :length, :length], positions)

    def macs_per_token(self, length: float) -> float:
        return 0


class FactorisedLogits(nn.Module):
    def __init__(self, site: BuildContext, rank: int) -> None:
        super().__init__()
        std = (site.length * rank) ** -0.25
        self.rows = normal_parameter(site.heads, site.length, rank, std=std)
        self.columns = normal_parameter(site.heads, site.length, rank, std=std)

    def forward(self, query: Tensor | None, length: int, positions: Tensor | None) -> Tensor:
        return for_queries(self.rows[:, :length] @ self.columns[:, :length].mT, positions)

    def macs_per_token(self, length: float) -> float:
        return 0  # one product serves the whole batch


SYNTHETIC = {"dense": DenseLogits, "random": RandomLogits, "factorised": FactorisedLogits}


class SyntheticAttention(nn.Module):
    def __init__(self, site: BuildContext, spec: Synthesizer) -> None:
        super().__init__()
        inner, compares = site.heads * site.head_dim, spec.blend != "alone"
        self.head_shape, self.length = (site.heads, site.head_dim), site.length
        self.synthetic = SYNTHETIC[spec.logits](site, spec.rank)
        self.query = site.linear(site.width, inner) if compares or spec.logits == "dense" else None
        self.key = site.linear(site.width, inner) if compares else None
        self.value = site.linear(site.width, inner)
        self.output = site.linear(inner, site.width, ends_branch=True)
        self.alpha = nn.Parameter(torch.zeros(1)) if spec.blend == "plus_alpha" else None
        self.weighing = AttentionCore(site, has_queries=compares)

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        if x.shape[1] > self.length:
            raise ValueError(f"{x.shape[1]} tokens exceed the Synthesizer's {self.length}")
        query = None
        if self.query is not None:
            query = self.query(pick(x, positions)).unflatten(-1, self.head_shape)
        logits = self.synthetic(query, x.shape[1], positions)
        if self.key is not None and query is not None:
            key = self.key(x).unflatten(-1, self.head_shape)
            query, key = rotated(query, key, context.rotation, positions)
            query = query.transpose(1, 2)
            usual = scaled_products(query, key.transpose(1, 2))
            alpha = None if self.alpha is None else self.alpha.sigmoid()
            logits = logits + usual if alpha is None else alpha * logits + (1 - alpha) * usual
        value = self.value(x).unflatten(-1, self.head_shape).transpose(1, 2)
        mixed = self.weighing.by_logits(logits, query, value, context, positions)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def macs_per_token(self, length: float) -> float:
        products = 1 if self.key is None else 2
        return macs_of_parts(self, length) + products * length * self.value.out_features
