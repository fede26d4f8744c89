from torch import nn

from budgetlm.model.component import ComponentSpec
from budgetlm.model.position.base import PositionHook
from budgetlm.model.site import BuildContext


class MixerKind(ComponentSpec):
    @property
    def position_hooks(self) -> tuple[PositionHook, ...]:
        """Which positions that act inside attention it obeys."""
        return ()

    def build(self, site: BuildContext) -> nn.Module:
        raise NotImplementedError


class AttendingKind(MixerKind):
    @property
    def position_hooks(self) -> tuple[PositionHook, ...]:
        return "logits", "queries"
