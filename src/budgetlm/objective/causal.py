from typing import ClassVar, Literal

import numpy as np
import torch

from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.examples import Examples, Vocabulary


class Causal(ObjectiveKind):
    """Each position predicts the next token from those up to itself (Radford et al. 2018)."""

    mean_rate: ClassVar[float] = 1.0

    kind: Literal["causal"] = "causal"

    def rate_at(self, progress: float) -> None:
        """Nothing is masked."""

    def count(self, length: int, progress: float) -> int:
        return length - 1

    def most(self, length: int) -> int:
        return length - 1

    def examples(
        self,
        rows: np.ndarray,
        vocabulary: Vocabulary,
        *,
        seed: int,
        first_row: int,
        progress: float = 0.0,
        slots: int | None = None,
    ) -> Examples:
        ids = torch.tensor(rows)
        positions = torch.arange(rows.shape[1] - 1).repeat(len(rows), 1)
        return Examples(ids, positions, ids[:, 1:].contiguous())
