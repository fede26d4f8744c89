from typing import ClassVar, Literal

import torch
from torch import Tensor

from budgetlm.model.position.base import PositionHook, PositionKind, Positions, distances_in
from budgetlm.model.site import BuildContext


class Alibi(PositionKind):
    """Each head's logits fall with distance, at a fixed slope (Press et al., arXiv:2108.12409).

    The paper is causal. As in MosaicBERT (arXiv:2312.17482), both directions get the same slope, so
    by itself it cannot tell a sequence from its mirror image.
    """

    needs: ClassVar[PositionHook] = "logits"

    kind: Literal["alibi"] = "alibi"

    def build(self, site: BuildContext) -> Positions:
        return Slopes(site.heads)


class Slopes(Positions):
    def __init__(self, heads: int) -> None:
        super().__init__()
        whole = 2 ** (heads.bit_length() - 1)
        # Heads beyond a power of two take slopes between the others'.
        steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(heads - whole))]
        self.slopes = [2 ** (-8 * step / whole) for step in steps]

    def bias(self, length: int, device: torch.device) -> Tensor:
        slopes = torch.tensor(self.slopes, device=device)
        return -slopes[:, None, None] * distances_in(length, device).abs()
