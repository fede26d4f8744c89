"""The stack slot: which blocks run, and in what order.

Its modules have `forward(x, context, positions)`, which returns the stream at `positions` and all
auxiliary losses.
"""

from typing import Annotated

from pydantic import Field

from budgetlm.model.plugins import OpenTo
from budgetlm.model.stack.base import StackKind
from budgetlm.model.stack.evolved import Evolved
from budgetlm.model.stack.funnel import Funnel
from budgetlm.model.stack.sequential import Sequential
from budgetlm.model.stack.shared import Shared
from budgetlm.model.stack.transparent import Transparent
from budgetlm.model.stack.universal import Universal

StackSpec = Annotated[
    Sequential | Shared | Universal | Evolved | Funnel | Transparent,
    Field(discriminator="kind"),
    OpenTo("stack", StackKind),
]
