from typing import Literal

import torch
from torch import Tensor

from budgetlm.model.position.base import PositionKind, Positions
from budgetlm.model.site import BuildContext


class Learned(PositionKind):
    """One learned vector per position (Devlin et al., arXiv:1810.04805).

    BERT keeps 512 of them; this keeps only as many as training's longest sequences need.
    """

    kind: Literal["learned"] = "learned"

    def max_length(self, training_length: int) -> int:
        return training_length

    def build(self, site: BuildContext) -> Positions:
        return LearnedPositions(site)


class LearnedPositions(Positions):
    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        self.vectors = site.table(site.length)

    def offsets(self, length: int, device: torch.device) -> Tensor:
        if length > self.vectors.num_embeddings:
            raise ValueError(f"{length} tokens exceed the {self.vectors.num_embeddings} positions")
        return self.vectors.weight[:length]
