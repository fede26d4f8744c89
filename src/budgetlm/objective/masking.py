"""Choose and hide tokens, as a function of the seed and each sequence's index."""

import numpy as np
import torch

from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.examples import Examples, Vocabulary


def masked_count(rate: float, length: int) -> int:
    """Return how many tokens are masked. It is the same in every sequence, so shapes are static."""
    return max(1, round(rate * length))


def mask_tokens(
    sequences: np.ndarray,
    vocabulary: Vocabulary,
    count: int,
    *,
    seed: int,
    first_index: int,
    slots: int | None = None,
    random: float = 0.0,
    keep: float = 0.0,
) -> Examples:
    """Choose `count` ordinary tokens in each sequence, however the sequences are batched.

    A share `random` of them show a random token, a share `keep` their own, and the rest [MASK].
    `slots` fixes the output's width while `count` moves.
    """
    length = sequences.shape[1]
    # Raw bits, since numpy keeps only those the same from release to release.
    bits = np.random.PCG64(seed).advance(first_index * length).random_raw(sequences.shape)
    special = np.zeros(vocabulary.size, dtype=bool)
    special[list(vocabulary.special)] = True
    order = np.where(special[sequences], 2**32, bits >> 32).argsort(axis=1, kind="stable")
    positions = np.ascontiguousarray(order[:, : slots or count])
    where = (np.arange(len(sequences))[:, None], positions)
    original = sequences[where]
    used = ~special[original] & (np.arange(positions.shape[1]) < count)

    noise = (bits[where] & 0xFF_FF_FF_FF) / 2**32
    shown = np.where(noise < random + keep, original, vocabulary.mask)
    if random:  # Below `random`, the same number is uniform again and picks the token.
        drawn = (noise / random * vocabulary.size).astype(np.int64)
        shown = np.where(noise < random, drawn, shown)
    ids = sequences.copy()
    ids[where] = np.where(used, shown, original)
    return Examples(*map(torch.from_numpy, (ids, positions, np.where(used, original, IGNORED))))
