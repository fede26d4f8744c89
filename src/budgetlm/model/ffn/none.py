from typing import Literal

from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.site import BuildContext


class NoFFN(FFNKind):
    """A block of a mixer alone, for mixers that hold such a layer themselves."""

    kind: Literal["none"] = "none"

    def build(self, site: BuildContext) -> None:
        return None
