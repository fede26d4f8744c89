"""The `objective` table of a recipe: the model that is trained, its batches and its losses."""

from typing import Annotated

from pydantic import Field

from budgetlm.model.plugins import OpenTo
from budgetlm.objective.adapted import Adapted
from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.causal import Causal
from budgetlm.objective.masked import Masked
from budgetlm.objective.replaced import Replaced

ObjectiveSpec = Annotated[
    Masked | Replaced | Causal | Adapted,
    Field(discriminator="kind"),
    OpenTo("objective", ObjectiveKind),
]
