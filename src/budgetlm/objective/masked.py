from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.examples import Examples, Vocabulary
from budgetlm.spec import Share

Rate = Annotated[float, Field(gt=0, lt=1)]


class Masking(ObjectiveKind):
    """Each row has the same count of chosen positions, so that shapes are static."""

    rate: Rate = 0.15
    final_rate: Rate | None = None
    """If set, the rate moves in a straight line from `rate` to this (arXiv:2305.15096)."""
    random: Share = 0.0
    """The share of chosen positions that show a random token instead of [MASK]."""
    keep: Share = 0.0
    """The share that show their own token."""

    @model_validator(mode="after")
    def _masks_some(self) -> Self:
        if self.random + self.keep >= 1:
            raise ValueError("objective.random and objective.keep leave nothing masked; lower one")
        return self

    def rate_at(self, progress: float) -> float:
        return self.rate + ((self.final_rate or self.rate) - self.rate) * progress

    @property
    def mean_rate(self) -> float:
        return self.rate_at(0.5)

    def count(self, length: int, progress: float) -> int:
        return max(1, round(self.rate_at(progress) * length))

    def most(self, length: int) -> int:
        """The largest count at any time."""
        return max(self.count(length, 0.0), self.count(length, 1.0))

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
        """Corrupt `rows`, which stand at `first_row` onwards in their stream.

        A row's mask depends on the seed and its own place only, however rows are batched.
        `slots` fixes the output's width while the rate moves.
        """
        length = rows.shape[1]
        count = self.count(length, progress)
        # Raw bits, since numpy keeps only those the same from release to release.
        bits = np.random.PCG64(seed).advance(first_row * length).random_raw(rows.shape)
        special = np.zeros(vocabulary.size, dtype=bool)
        special[list(vocabulary.special)] = True
        order = np.where(special[rows], 2**32, bits >> 32).argsort(axis=1, kind="stable")
        positions = np.ascontiguousarray(order[:, : slots or count])
        where = (np.arange(len(rows))[:, None], positions)
        original = rows[where]
        used = ~special[original] & (np.arange(positions.shape[1]) < count)

        noise = (bits[where] & 0xFF_FF_FF_FF) / 2**32
        shown = np.where(noise < self.random + self.keep, original, vocabulary.mask)
        if self.random:  # Below `random`, the same throw is uniform again and picks the token.
            drawn = (noise / self.random * vocabulary.size).astype(np.int64)
            shown = np.where(noise < self.random, drawn, shown)
        ids = rows.copy()
        ids[where] = np.where(used, shown, original)
        return Examples(*map(torch.from_numpy, (ids, positions, np.where(used, original, IGNORED))))


class Masked(Masking):
    """Masked language modelling (Devlin et al., arXiv:1810.04805)."""

    kind: Literal["masked"] = "masked"
