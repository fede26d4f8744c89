"""Check a recipe's table, and say what is wrong in terms of its own keys."""

from typing import Any

from pydantic import ValidationError

from budgetlm.errors import UserError
from budgetlm.io.validation import Extensions, explain
from budgetlm.model.plugins import LOADED, installed_kinds
from budgetlm.recipe import Recipe

_EXTENSIONS = Extensions(
    top_level_keys=["extends"],
    kind_names=installed_kinds,
    kind_specs=lambda slot: [spec for spec, origin in LOADED.items() if origin.slot == slot],
)
_OPEN_TO_PLUGINS = ("model", "objective")


def checked(table: dict[str, Any]) -> Recipe:
    """Validate a table whose sizes are filled in, or raise a UserError that names its faults."""
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        message = f"Recipe {table.get('name')}: {explain(error, Recipe, _EXTENSIONS)}"
        if any(
            fault["type"] == "union_tag_invalid" and fault["loc"][0] in _OPEN_TO_PLUGINS
            for fault in error.errors()
        ):
            message += " A kind from another package needs that package installed."
        raise UserError(message) from None
