from typing import Literal

from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.site import BuildContext


class NoFFN(FFNKind):
    """No feed-forward layer, for mixers that hold one themselves."""

    kind: Literal["none"] = "none"

    def build(self, site: BuildContext) -> None:
        return None
