"""A convolution of each channel by itself, along a sequence."""

import torch
import torch.nn.functional as F
from torch import Tensor


def left_taps(taps: int, causal: bool) -> int:
    """Count the taps that look back. A causal model has them all on that side."""
    return taps - 1 if causal else taps // 2


def shifted(x: Tensor, taps: int, causal: bool, document_ids: Tensor | None = None) -> list[Tensor]:
    """Return what each tap sees of x (batch, length, width): zeros beyond a document's ends."""
    left = left_taps(taps, causal)
    padded = F.pad(x, (0, 0, left, taps - 1 - left))
    seen = [padded[:, shift : shift + x.shape[1]] for shift in range(taps)]
    if document_ids is None:
        return seen
    own = document_ids.unsqueeze(-1)
    sources = shifted(own, taps, causal)
    return [each * (source == own) for each, source in zip(seen, sources, strict=True)]


def depthwise(x: Tensor, taps: Tensor, causal: bool, document_ids: Tensor | None = None) -> Tensor:
    """Convolve x (batch, length, width) with `taps` (count, width), within each document."""
    if x.is_cpu and document_ids is None and not torch.compiler.is_compiling():
        # As a channels-last image, which needs no copy: a third of the time of what follows.
        image, kernel = x.mT.unsqueeze(2), taps.T[:, None, None]
        padding = (0, left_taps(len(taps), causal))
        whole = F.conv2d(image, kernel, padding=padding, groups=len(kernel))
        return whole.squeeze(2).mT[:, : x.shape[1]]
    # Shifted products need no transpose, and the compiler fuses them with the norm before.
    first, *rest = shifted(x, len(taps), causal, document_ids)
    local = first * taps[0]
    for number, seen in enumerate(rest, 1):
        local = local.addcmul(seen, taps[number])
    return local
