"""What the components of all seven slots have in common."""

from typing import TYPE_CHECKING, Any, ClassVar

from budgetlm.spec import Spec

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class ComponentSpec(Spec):
    """The base of every kind in every slot: the keys that a recipe may set, and their checks."""

    obeys_mask: ClassVar[bool] = False
    """Whether its module keeps documents apart, and keeps any attention within the window.

    Positions, heads and tokenwise FFNs cannot mix tokens, so they are not asked. Each other class
    must say so itself, because a subclass may build another module than its parent does.
    """

    def check(self, model: "ModelSpec") -> None:
        """Raise ValueError, naming the fix, if this cannot work with the other components."""

    def max_length(self, training_length: int) -> int | None:
        """Return the longest sequence that can be encoded, or None for no limit."""
        return None


def every_key(value: Any, with_none: bool = True) -> Any:
    """Turn a spec into plain data, including the keys that JSON omits at their default."""
    if isinstance(value, Spec):
        kept = ((name, inner) for name, inner in value if with_none or inner is not None)
        return {name: every_key(inner, with_none) for name, inner in kept}
    if isinstance(value, list | tuple):
        return [every_key(item, with_none) for item in value]
    return value
