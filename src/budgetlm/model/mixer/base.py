from torch import nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.position.base import PositionHook
from budgetlm.model.site import BuildContext


class MixerKind(ComponentSpec):
    """The base of the mixer slot's kinds."""

    @property
    def position_hooks(self) -> tuple[PositionHook, ...]:
        """The ways in which the mixer lets the position slot act inside attention."""
        return ()

    @property
    def openings(self) -> tuple[PositionHook, ...]:
        """The name of `position_hooks` in budgetlm 0.1."""
        return self.position_hooks

    def build(self, site: BuildContext) -> nn.Module:
        raise NotImplementedError


class AttendingKind(MixerKind):
    """The base of mixers that apply the context's `rotation` and `bias`, as attention does."""

    @property
    def position_hooks(self) -> tuple[PositionHook, ...]:
        return "logits", "queries"
