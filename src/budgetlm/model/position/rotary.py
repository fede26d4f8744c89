from typing import ClassVar, Literal

import torch
from torch import Tensor

from budgetlm.model.position.base import PositionHook, PositionKind, Positions, angles
from budgetlm.model.site import BuildContext
from budgetlm.spec import Positive


class Rotary(PositionKind):
    """Queries and keys turned by their position (Su et al., arXiv:2104.09864).

    Channel i is paired with channel i + head_dim / 2 rather than with its neighbour.
    """

    needs: ClassVar[PositionHook] = "queries"

    kind: Literal["rotary"] = "rotary"
    base: Positive = 10_000.0
    """The channels turn at frequencies that fall from 1 towards 1 / base."""

    def build(self, site: BuildContext) -> Positions:
        if site.head_dim % 2:
            raise ValueError(f"rotary positions need an even model.head_dim, not {site.head_dim}")
        return RotaryPositions(site.head_dim, self.base)


class RotaryPositions(Positions):
    def __init__(self, head_dim: int, base: float) -> None:
        super().__init__()
        self.head_dim = head_dim
        self.base = base

    def rotation(self, length: int, device: torch.device) -> Tensor:
        turn = angles(length, self.head_dim, self.base, device)
        cos, sin = turn.cos(), turn.sin()
        return torch.cat([cos, cos, -sin, sin], dim=-1).view(length, 2, self.head_dim)


def rotated(
    query: Tensor, key: Tensor, rotation: Tensor | None, positions: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Turn the queries, which stand at `positions`, and the keys, if positions are rotary."""
    if rotation is None:
        return query, key
    at_queries = rotation if positions is None else rotation[positions]
    return rotate(query, at_queries), rotate(key, rotation)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Turn x (batch, length, heads, head_dim) by rotation ([batch,] length, 2, head_dim)."""
    cos, sin = rotation.to(x.dtype).split(1, dim=-2)
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin)
