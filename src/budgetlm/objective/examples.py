"""What an objective is given, and what it makes of a batch of rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from budgetlm.model.head.losses import Sample


class Examples(NamedTuple):
    ids: Tensor
    """(rows, length): the input, corrupted if the objective does that."""
    positions: Tensor
    """(rows, slots): where to predict."""
    targets: Tensor
    """(rows, slots): the tokens to predict, or IGNORED in an unused slot."""


class Inputs(NamedTuple):
    """One training pass: its examples, and the chance that its loss depends on."""

    examples: Examples
    sample: Sample | None = None
    noise: Tensor | None = None
    """(rows, length), uniform in [0, 1)."""

    def to(self, device: torch.device) -> "Inputs":
        def moved(tensor: Tensor) -> Tensor:
            # From pinned memory, a copy does not make the host wait for the GPU.
            source = tensor.pin_memory() if device.type == "cuda" else tensor
            return source.to(device, non_blocking=True)

        return Inputs(
            Examples(*map(moved, self.examples)),
            None if self.sample is None else Sample(*map(moved, self.sample)),
            None if self.noise is None else moved(self.noise),
        )


class Vocabulary(NamedTuple):
    size: int
    mask: int
    special: tuple[int, ...]
