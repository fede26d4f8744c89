from typing import Literal

from budgetlm.model.position.base import PositionKind


class NoPositions(PositionKind):
    """No position information, for mixers that know the order themselves, such as convolutions."""

    kind: Literal["none"] = "none"
