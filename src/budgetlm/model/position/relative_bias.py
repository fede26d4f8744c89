import math
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from budgetlm.model.position.base import (
    PositionHook,
    PositionKind,
    Positions,
    Relation,
    distances_in,
)
from budgetlm.model.site import BuildContext, normal_parameter


class RelativeBias(PositionKind):
    """A learned logit for each head and range of distances (T5: Raffel et al., arXiv:1910.10683).

    Half of each direction's buckets hold one distance each. The rest widen up to `farthest`.
    """

    needs: ClassVar[PositionHook] = "logits"

    kind: Literal["relative_bias"] = "relative_bias"
    shared: bool = True
    """Use one table for all layers, as in T5, and not one in each."""
    buckets: Annotated[int, Field(ge=4, le=4096, multiple_of=4)] = 32
    """The number of ranges of distance, over both directions."""
    farthest: Annotated[int, Field(gt=0, le=2**20)] = 128
    """The distance from which on all share the last bucket."""

    def build(self, site: BuildContext) -> Positions:
        if self.farthest <= self.buckets // (2 if site.causal else 4):
            raise ValueError("model.position.farthest is too near for so many buckets; raise it")
        return SharedBias(BucketBias(site, self)) if self.shared else Positions()

    def build_relation(self, site: BuildContext) -> Relation | None:
        return None if self.shared else BucketBias(site, self)


class BucketBias(Relation):
    def __init__(self, site: BuildContext, spec: RelativeBias) -> None:
        super().__init__()
        self.causal, self.farthest = site.causal, spec.farthest
        self.table = normal_parameter(
            spec.buckets, site.heads, std=(2 / (spec.buckets + site.heads)) ** 0.5
        )

    def logits(self, query: Tensor | None, distances: Tensor) -> Tensor:
        each_way = len(self.table) // (1 if self.causal else 2)
        far = (-distances).clamp(min=0) if self.causal else distances.abs()
        exact = each_way // 2
        depth = (far.clamp(min=exact) / exact).log() / math.log(self.farthest / exact)
        wide = (exact + (depth * (each_way - exact)).long()).clamp(max=each_way - 1)
        bucket = torch.where(far < exact, far, wide)
        if not self.causal:
            bucket = bucket + each_way * (distances > 0)
        return F.embedding(bucket, self.table).permute(0, 3, 1, 2)


class SharedBias(Positions):
    def __init__(self, buckets: BucketBias) -> None:
        super().__init__()
        self.buckets = buckets

    def bias(self, length: int, device: torch.device) -> Tensor:
        return self.buckets.logits(None, distances_in(length, device))[0].contiguous()
