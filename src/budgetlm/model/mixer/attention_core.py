"""From attention's logits to its output: what each query may see, and what positions add."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budgetlm.model.mixer.banded import banded_attention, bands_pay
from budgetlm.model.position.base import distances_in
from budgetlm.model.site import BuildContext, ForwardContext

LONGEST_UNFUSED = 512


class AttentionCore(nn.Module):
    """Masks attention's logits, adds what the position slot gives, and weighs the values.

    Queries, keys and values are (batch, heads, length, head_dim).
    """

    fused: bool | None = None
    """Whether to prefer torch's fused kernel. None leaves it to a rule for CPUs."""
    recorded: list[Tensor] | None = None
    """While it is a list, each pass adds its attention weights to it."""

    def __init__(self, site: BuildContext, has_queries: bool = True) -> None:
        super().__init__()
        self.dropout, self.causal = site.dropout, site.causal
        relation = site.relation(site)
        self.relation = (
            relation if relation and (has_queries or relation.needs == "logits") else None
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        context: ForwardContext,
        positions: Tensor | None,
    ) -> Tensor:
        context = self._with_causality(context)
        dropout = self.dropout if self.training else 0.0
        if positions is None and self.uses_bands(context, key.shape[2]):
            return banded_attention(query, key, value, context.mask, context.bias, dropout)
        length, bias, mask = key.shape[2], self._bias(context, positions), context.mask
        whole = mask.attention_mask is None and not mask.is_local
        triangular = mask.causal and whole and positions is None and bias is None
        # On a CPU, torch's fused kernel takes no gradient of a bias, and in bf16 its backward pass
        # takes about three times as long.
        slow = query.dtype == torch.bfloat16 and whole and not mask.causal
        slow = query.is_cpu and query.requires_grad and (slow or bias is not None)
        unfused = slow and length <= LONGEST_UNFUSED if self.fused is None else not self.fused
        if self.relation is not None or unfused or self.recorded is not None:
            return self.by_logits(scaled_products(query, key), query, value, context, positions)
        attn_mask = None if triangular else context.visible(length, key.device, positions)
        if bias is not None:
            attn_mask = _hidden(bias.to(query.dtype), attn_mask)
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout, is_causal=triangular
        )

    def uses_bands(self, context: ForwardContext, length: int) -> bool:
        """Say whether a window's linear form applies. It needs a query at every position."""
        plain = self.relation is None and context.stride == 1 and self.recorded is None
        return plain and bands_pay(context.mask.window, length)

    def by_logits(
        self,
        logits: Tensor,
        query: Tensor | None,
        value: Tensor,
        context: ForwardContext,
        positions: Tensor | None,
    ) -> Tensor:
        """Attend without the fused kernel, from `logits` of (batch or 1, heads, queries, keys)."""
        length, relation = value.shape[2], self.relation
        if (bias := self._bias(context, positions)) is not None:
            logits = logits + bias
        if relation is not None:
            distances = context.stride * distances_in(length, value.device, positions)
            logits = logits + relation.logits(query, distances)
        visible = self._with_causality(context).visible(length, value.device, positions)
        weights = F.dropout(_hidden(logits, visible).softmax(-1), self.dropout, self.training)
        if self.recorded is not None:
            self.recorded.append(weights.expand(len(value), -1, -1, -1))
        return weights @ value if relation is None else relation.mixed(weights, value, distances)

    @staticmethod
    def _bias(context: ForwardContext, positions: Tensor | None) -> Tensor | None:
        return None if context.bias is None else for_queries(context.bias, positions)

    def _with_causality(self, context: ForwardContext) -> ForwardContext:
        """Stay causal even if a stack has made a context of its own that does not say so."""
        if self.causal and not context.mask.causal:
            return context.replace(mask=dataclasses.replace(context.mask, causal=True))
        return context


def scaled_products(query: Tensor, key: Tensor) -> Tensor:
    if key.is_cpu and key.requires_grad and not torch.compiler.is_compiling():
        # The key's gradient comes transposed, which slows each elementwise kernel that reads it.
        key = key.contiguous()
        key.register_hook(Tensor.contiguous)
    return query * query.shape[-1] ** -0.5 @ key.mT


def for_queries(logits: Tensor, positions: Tensor | None) -> Tensor:
    """Turn (heads, length, length) into (batch or 1, heads, queries, length)."""
    return logits[None] if positions is None else logits[:, positions].transpose(0, 1)


def _hidden(logits: Tensor, visible: Tensor | None) -> Tensor:
    """Mask logits with a finite number, since a query at padding may see nothing."""
    if visible is None:
        return logits
    return torch.where(visible, logits, torch.finfo(logits.dtype).min / 2)
