"""What transformers' options ask of the layers, for the length of one pass (MIT licence)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@contextmanager
def reading(embedding: Any, ids: Tensor | None, vectors: Tensor | None) -> Iterator[Tensor]:
    """Yield the ids to pass on. If `vectors` are given, they replace what the ids look up."""
    if ids is not None and vectors is None:
        yield ids
        return
    if ids is not None or vectors is None:
        raise ValueError("Give exactly one of input_ids and inputs_embeds.")
    thread = get_ident()
    ids = torch.zeros(vectors.shape[:2], dtype=torch.long, device=vectors.device)
    if embedding.alignment is not None:  # which reads a token's spelling, so it needs the nearest
        ids = torch.cdist(vectors.detach().float(), embedding.tokens.weight.float()).argmin(-1)
    with embedding.tokens.register_forward_hook(
        lambda *_: vectors if get_ident() == thread else None
    ):
        yield ids


@contextmanager
def inputs_of(blocks: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Collect the states that enter the blocks."""
    found: list[Tensor] = []
    with ExitStack() as hooks:
        for block in blocks:
            hook = block.register_forward_pre_hook(lambda _, given: found.append(given[0]))
            hooks.enter_context(hook)
        yield found


@contextmanager
def attention_weights(encoder: nn.Module | None) -> Iterator[list[Tensor]]:
    """Collect the weights of each attention layer: (batch, heads, queries, keys)."""
    found: list[Tensor] = []
    modules = [] if encoder is None else encoder.modules()
    layers: list[Any] = [module for module in modules if hasattr(module, "recorded")]
    if encoder is not None and not layers:
        raise ValueError("This model has no attention layers, so it cannot output_attentions.")
    for layer in layers:
        layer.recorded = found
    try:
        yield found
    finally:
        for layer in layers:
            layer.recorded = None


@contextmanager
def recomputing(blocks: Sequence[Any]) -> Iterator[None]:
    """Make the blocks keep only their inputs, and run again in the backward pass."""
    before = [vars(block).get("forward") for block in blocks]
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block, forward in zip(blocks, before, strict=True):
            del block.forward
            if forward is not None:  # accelerate had put its own there
                block.forward = forward
