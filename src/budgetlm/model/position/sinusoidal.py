from typing import Literal

import torch
from torch import Tensor, nn

from budgetlm.model.position.base import PositionKind, Positions, waves
from budgetlm.model.site import BuildContext


class Sinusoidal(PositionKind):
    """Fixed sines and cosines (Vaswani et al., arXiv:1706.03762)."""

    kind: Literal["sinusoidal"] = "sinusoidal"
    scaled: bool = False
    """Multiply by a learned scalar that starts at 1/sqrt(width) (Hua et al., arXiv:2202.10447)."""

    def build(self, site: BuildContext) -> Positions:
        return SinusoidalPositions(site.width, self.scaled)


class SinusoidalPositions(Positions):
    def __init__(self, width: int, scaled: bool) -> None:
        super().__init__()
        self.width = width
        self.scale = nn.Parameter(torch.tensor([width**-0.5])) if scaled else 1.0

    def offsets(self, length: int, device: torch.device) -> Tensor:
        return self.scale * waves(length, self.width, device)
