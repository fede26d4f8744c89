"""Activation functions by name."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Activation = Literal[
    "elu", "gelu", "linear", "relu", "relu2", "selu", "sigmoid", "silu", "softplus"
]


def _squared_relu(x: Tensor) -> Tensor:
    """Square the positive part (So et al., arXiv:2109.08668)."""
    positive = F.relu(x)
    return positive * positive


def _unchanged(x: Tensor) -> Tensor:
    return x


ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "elu": F.elu,  # Clevert et al., arXiv:1511.07289
    "gelu": F.gelu,  # Hendrycks and Gimpel, arXiv:1606.08415
    "linear": _unchanged,
    "relu": F.relu,
    "relu2": _squared_relu,
    "selu": F.selu,  # Klambauer et al., arXiv:1706.02515
    "sigmoid": torch.sigmoid,
    "silu": F.silu,  # Swish with a slope of 1: Ramachandran et al., arXiv:1710.05941
    "softplus": F.softplus,  # Dugas et al., NeurIPS 2000
}
