from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from torch import Tensor, nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.old_names import by_either_name
from budgetlm.model.site import BuildContext

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec

PositionHook = Literal["logits", "queries"]
"""Where a mixer lets positions in: by adding to its logits, or through its queries and keys."""
Opening = PositionHook  # its name in budgetlm 0.1


class PositionKind(ComponentSpec):
    """The base of the position slot's kinds."""

    needs: ClassVar[PositionHook | None] = None
    """The hook that some layer's mixer must offer for these positions to have any effect."""

    def check(self, model: "ModelSpec") -> None:
        hooks = (by_either_name(x.mixer, "position_hooks", "openings") for x in model.each_layer)
        if self.needs and not any(self.needs in offered for offered in hooks):
            raise ValueError(
                f"{model.position.kind} positions act on attention's {self.needs}, which no layer "
                'has; set model.position.kind to "learned", "sinusoidal" or "none"'
            )

    def build(self, site: BuildContext) -> "Positions":
        return Positions()

    def build_relation(self, site: BuildContext) -> "Relation | None":
        """Build the part that each attention layer holds for itself, if there is one."""
        return None


class Positions(nn.Module):
    """The position tables that all layers share.

    They are computed in each pass, since transformers would load a buffer uninitialised.
    """

    def offsets(self, length: int, device: torch.device) -> Tensor | None:
        """Return what is added to the token embeddings: (length, width)."""
        return None

    def rotation(self, length: int, device: torch.device) -> Tensor | None:
        """Return what `rotate` applies to queries and keys: (length, 2, head_dim)."""
        return None

    def bias(self, length: int, device: torch.device) -> Tensor | None:
        """Return what is added to the logits of every attention layer: (heads, length, length)."""
        return None


class Relation(nn.Module):
    """One attention layer's own use of relative positions.

    `distances` is (batch or 1, queries, keys): each key's position less the query's.
    """

    needs: ClassVar[PositionHook] = "logits"

    def logits(self, query: Tensor | None, distances: Tensor) -> Tensor:
        """Return what is added to the layer's logits: (batch or 1, heads, queries, keys)."""
        raise NotImplementedError

    def mixed(self, weights: Tensor, value: Tensor, distances: Tensor) -> Tensor:
        """Return the mean of the values under attention's weights."""
        return weights @ value


def distances_in(length: int, device: torch.device, positions: Tensor | None = None) -> Tensor:
    """Return each key's position less each query's: (batch or 1, queries, length)."""
    keys = torch.arange(length, device=device)
    return keys - (keys[None] if positions is None else positions).unsqueeze(-1)


def angles(length: int, size: int, base: float, device: torch.device) -> Tensor:
    """Multiply each position by size / 2 frequencies that fall from 1 towards 1 / base."""
    frequencies = base ** (-torch.arange(0, size, 2, device=device) / size)
    return torch.arange(length, device=device).unsqueeze(1) * frequencies


def waves(length: int, width: int, device: torch.device) -> Tensor:
    """Return a table of (length, width) with sines in the even channels and cosines in the odd."""
    turn = angles(length, width, 10_000.0, device)
    return torch.stack([turn.sin(), turn.cos()], dim=-1).flatten(1)[:, :width]
