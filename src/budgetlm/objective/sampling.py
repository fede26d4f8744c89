"""Draw the tokens that stand in for the vocabulary in one step's softmax."""

import numpy as np
import torch
from torch import Tensor

from budgetlm.model.head.losses import IGNORED, Sample

NEVER = -1e4
"""A log weight that counts for nothing, and that fp16 can hold."""
COLUMN_MULTIPLE = 128
"""Matrix kernels are set up once for each shape, so there should be few."""
_STREAM = 1


def uniform(seed: int, stream: int, first: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw numbers in [0, 1) from offset `first` in one of a seed's independent streams."""
    # Raw bits, since numpy keeps only those the same from release to release.
    return (np.random.PCG64([seed, stream]).advance(first).random_raw(shape) >> 40) / 2**24


def chances(frequencies: np.ndarray, candidates: int, targets: int) -> np.ndarray:
    """Return the probability that each token is in a sample, as a draw or as a target."""
    return 1 - (1 - np.minimum(1, candidates * frequencies)) * np.exp(-targets * frequencies)


def draw_sample(
    targets: Tensor, frequencies: np.ndarray, candidates: int, seed: int, index: int
) -> Sample:
    """Take a step's targets, and add about `candidates` tokens drawn by frequency."""
    size, wanted = len(frequencies), targets[targets != IGNORED].numpy()
    taken = uniform(seed, _STREAM, index * size, (size,)) < candidates * frequencies
    taken[wanted] = True
    tokens = np.flatnonzero(taken)
    log_weights = -np.log(chances(frequencies[tokens], candidates, len(wanted)))
    padding = (0, -len(tokens) % COLUMN_MULTIPLE)
    return Sample(
        torch.from_numpy(np.pad(tokens, padding)),
        torch.from_numpy(np.pad(log_weights, padding, constant_values=NEVER)).float(),
        torch.from_numpy(taken.cumsum() - 1),
    )
