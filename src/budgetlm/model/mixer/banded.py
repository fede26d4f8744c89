"""Attention within a window, in time and memory that grow linearly with the length.

The sequence is cut into chunks as long as the window. The queries of a chunk can then only see
keys in that chunk and in its two neighbours.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from budgetlm.model.mask import Mask

SMALLEST_CHUNK = 16
FEWEST_CHUNKS = 4
"""A sequence of no more chunks than this is quicker under a plain mask."""


def bands_pay(window: int | None, length: int) -> bool:
    """Say whether to use `banded_attention`. An ONNX graph must take any length, so never does."""
    if window is None or torch.compiler.is_exporting():
        return False
    return length > FEWEST_CHUNKS * max(window, SMALLEST_CHUNK)


def banded_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Mask, bias: Tensor | None, dropout: float
) -> Tensor:
    """Attend under a mask that has a window. Tensors are (batch, heads, length, head_dim)."""
    assert mask.window is not None
    batch, _, length, _ = query.shape
    size = max(mask.window, SMALLEST_CHUNK)
    chunks, seen = -(-length // size), 2 if mask.causal else 3

    def chunked(x: Tensor, before: int, count: int) -> Tensor:
        """Give each chunk `count` chunks of x, from `before` chunks back."""
        ends = before * size, (chunks + count - 1 - before) * size - length
        x = F.pad(x.transpose(1, 2), (0, 0, 0, 0, *ends)).unflatten(1, (-1, size))
        x = torch.cat([x[:, shift : shift + chunks] for shift in range(count)], dim=2)
        return x.flatten(0, 1).transpose(1, 2)

    starts = size * torch.arange(chunks, device=query.device).view(-1, 1, 1)
    queries = starts + torch.arange(size, device=query.device).view(-1, 1)
    keys = starts + torch.arange(-size, (seen - 1) * size, device=query.device)
    allowed = _visible_in_bands(mask, queries, keys, length).unsqueeze(2)
    if bias is not None:
        bias = bias[:, queries.clamp(max=length - 1), keys.clamp(0, length - 1)].to(query.dtype)
        allowed = torch.where(allowed, bias.transpose(0, 1), torch.finfo(bias.dtype).min / 2)
    mixed = F.scaled_dot_product_attention(
        chunked(query, 0, 1),
        chunked(key, 1, seen),
        chunked(value, 1, seen),
        allowed.expand(batch, -1, -1, -1, -1).flatten(0, 1),
        dropout,
    )
    return (
        mixed.transpose(1, 2)
        .unflatten(0, (batch, chunks))
        .flatten(1, 2)[:, :length]
        .transpose(1, 2)
    )


def _visible_in_bands(mask: Mask, queries: Tensor, keys: Tensor, length: int) -> Tensor:
    """Apply the rules of `Mask.visible` to these positions: (batch or 1, chunks, queries, keys)."""
    assert mask.window is not None
    distances, inside = keys - queries, keys.clamp(0, length - 1)
    near = (distances >= -mask.window) & (distances <= (0 if mask.causal else mask.window))
    visible = (near & (keys == inside)).unsqueeze(0)
    if mask.attention_mask is not None:
        visible = visible & mask.attention_mask[:, inside]
    if (documents := mask.document_ids) is not None:
        visible = visible & (documents[:, queries.clamp(max=length - 1)] == documents[:, inside])
    return visible | (distances == 0)
