"""Count a module's parameters and multiply-adds."""

from torch import nn

from budgetlm.model.old_names import by_either_name


def param_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def idle_param_count(module: nn.Module) -> int:
    """Count the parameters that any one token does not pass through."""
    return sum(getattr(part, "idle_params", 0) for part in module.modules())


def macs_per_token(module: nn.Module, length: float) -> float:
    """Count the multiply-adds of one token's forward pass in a sequence of `length`.

    Each weight counts once, unless its module has a `macs_per_token` method.
    """
    own = by_either_name(module, "macs_per_token", "multiplies")
    return own(length) if own else macs_of_parts(module, length)


def macs_of_parts(module: nn.Module, length: float) -> float:
    """Count one multiply-add for each of a module's own weights, and add those of its children."""
    weights = sum(parameter.numel() for parameter in module.parameters(recurse=False))
    return weights + sum(macs_per_token(part, length) for part in module.children())
