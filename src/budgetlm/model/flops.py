"""How much a module holds and does. One that departs from the usual says so in a method."""

from torch import nn


def size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def idle(module: nn.Module) -> int:
    """The parameters that any one token does not pass through."""
    return sum(getattr(part, "idle_params", 0) for part in module.modules())


def multiplies(module: nn.Module, length: float) -> float:
    """For one token's forward pass in a row of `length`: one for each weight, as a rule."""
    own = getattr(module, "multiplies", None)
    return own(length) if own else multiplies_of_parts(module, length)


def multiplies_of_parts(module: nn.Module, length: float) -> float:
    weights = sum(parameter.numel() for parameter in module.parameters(recurse=False))
    return weights + sum(multiplies(part, length) for part in module.children())
