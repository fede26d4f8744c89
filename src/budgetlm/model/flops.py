"""How much a module holds and does. One that departs from the usual says so in a method."""

from torch import nn


def size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def idle(module: nn.Module) -> int:
    """The parameters that any one token does not pass through."""
    return sum(getattr(part, "idle_params", 0) for part in module.modules())


def macs_per_token(module: nn.Module, length: float) -> float:
    """For one token's forward pass in a row of `length`: one for each weight, as a rule."""
    # Plug-ins written for 0.1 call the method `multiplies`.
    own = getattr(module, "macs_per_token", None) or getattr(module, "multiplies", None)
    return own(length) if own else macs_of_parts(module, length)


def macs_of_parts(module: nn.Module, length: float) -> float:
    weights = sum(parameter.numel() for parameter in module.parameters(recurse=False))
    return weights + sum(macs_per_token(part, length) for part in module.children())
