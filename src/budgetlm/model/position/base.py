from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from torch import Tensor, nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.site import BuildContext

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec

PositionHook = Literal["logits", "queries"]
"""Where a mixer lets positions in: by adding to its logits, or through its queries and keys."""


class PositionKind(ComponentSpec):
    needs: ClassVar[PositionHook | None] = None

    def check(self, model: "ModelSpec") -> None:
        if self.needs and not any(
            self.needs in each.mixer.position_hooks for each in model.each_layer
        ):
            raise ValueError(
                f"{model.position.kind} positions act on attention's {self.needs}, which no layer "
                'has; set model.position.kind to "learned", "sinusoidal" or "none"'
            )

    def build(self, site: BuildContext) -> "Positions":
        return Positions()

    def build_relation(self, site: BuildContext) -> "Relation | None":
        """What each attention layer holds of its own."""
        return None


class Positions(nn.Module):
    """Tables are computed in each pass: transformers would load a buffer uninitialised."""

    def offsets(self, length: int, device: torch.device) -> Tensor | None:
        """(length, width), added to the token embeddings."""
        return None

    def rotation(self, length: int, device: torch.device) -> Tensor | None:
        """(length, 2, head_dim), applied to queries and keys by `rotate`."""
        return None

    def bias(self, length: int, device: torch.device) -> Tensor | None:
        """(heads, length, length), added to the logits of every attention layer."""
        return None


class Relation(nn.Module):
    """`distances` is (batch or 1, queries, keys): each key's position less the query's."""

    needs: ClassVar[PositionHook] = "logits"

    def logits(self, query: Tensor | None, distances: Tensor) -> Tensor:
        """(batch or 1, heads, queries, keys), to add to the layer's own."""
        raise NotImplementedError

    def mixed(self, weights: Tensor, value: Tensor, distances: Tensor) -> Tensor:
        return weights @ value


def distances_in(length: int, device: torch.device, positions: Tensor | None = None) -> Tensor:
    places = torch.arange(length, device=device)
    return places - (places[None] if positions is None else positions).unsqueeze(-1)


def angles(length: int, size: int, base: float, device: torch.device) -> Tensor:
    """(length, size / 2): each position times frequencies that fall from 1 towards 1 / base."""
    frequencies = base ** (-torch.arange(0, size, 2, device=device) / size)
    return torch.arange(length, device=device).unsqueeze(1) * frequencies


def waves(length: int, width: int, device: torch.device) -> Tensor:
    """(length, width): sines in the even channels, and cosines in the odd."""
    turn = angles(length, width, 10_000.0, device)
    return torch.stack([turn.sin(), turn.cos()], dim=-1).flatten(1)[:, :width]
