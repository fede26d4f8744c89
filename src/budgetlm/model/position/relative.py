from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from budgetlm.model.position.base import PositionHook, PositionKind, Relation
from budgetlm.model.site import BuildContext, normal_parameter


class Relative(PositionKind):
    """A learned vector for each distance, added to keys and values (Shaw et al., arXiv:1803.02155).

    Each layer has its own, which its heads share. Narang et al. add them to the keys only.
    """

    needs: ClassVar[PositionHook] = "queries"

    kind: Literal["relative"] = "relative"
    reach: Annotated[int, Field(gt=0, le=8192)] = 16
    """The greatest distance that has its own vector. All greater ones share that vector."""

    def build_relation(self, site: BuildContext) -> Relation:
        return RelativeVectors(site, self.reach)


class RelativeVectors(Relation):
    needs: ClassVar[PositionHook] = "queries"

    def __init__(self, site: BuildContext, reach: int) -> None:
        super().__init__()
        self.reach, self.heads = reach, site.heads
        self.keys = normal_parameter(2 * reach + 1, site.head_dim, std=site.head_dim**-0.5)
        self.values = normal_parameter(2 * reach + 1, site.head_dim, std=site.head_dim**-0.5)

    def _rows(self, distances: Tensor, like: Tensor) -> Tensor:
        rows = distances.clamp(-self.reach, self.reach) + self.reach
        return rows[:, None].expand(like.shape[0], like.shape[1], -1, -1)

    def logits(self, query: Tensor | None, distances: Tensor) -> Tensor:
        assert query is not None
        by_distance = query @ self.keys.T * query.shape[-1] ** -0.5
        return by_distance.gather(-1, self._rows(distances, query))

    def mixed(self, weights: Tensor, value: Tensor, distances: Tensor) -> Tensor:
        by_distance = weights.new_zeros(*weights.shape[:-1], len(self.values))
        by_distance = by_distance.scatter_add(-1, self._rows(distances, weights), weights)
        return weights @ value + by_distance @ self.values

    def macs_per_token(self, length: float) -> float:
        return 2 * self.heads * self.keys.numel()
