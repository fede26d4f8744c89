from torch import nn

from budgetlm.model.component import Member
from budgetlm.model.position.base import Opening
from budgetlm.model.site import Site


class MixerKind(Member):
    @property
    def openings(self) -> tuple[Opening, ...]:
        """Which positions that act inside attention it obeys."""
        return ()

    def build(self, site: Site) -> nn.Module:
        raise NotImplementedError


class AttendingKind(MixerKind):
    @property
    def openings(self) -> tuple[Opening, ...]:
        return "logits", "queries"
