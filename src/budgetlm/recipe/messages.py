"""Check a recipe's table, and say what is wrong in terms of its own keys."""

import reprlib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from budgetlm.errors import UserError, suggest
from budgetlm.model.plugins import LOADED, installed_kinds
from budgetlm.recipe import Recipe

MAX_SHOWN = 4


def checked(table: dict[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and a bad width every size after it.
        faults = [fault for fault in error.errors() if fault["type"] != "missing"]
        lines = [_explain(fault) for fault in (faults or error.errors())[:MAX_SHOWN]]
        raise UserError(f"Recipe {table.get('name')}: " + "\n".join(lines)) from None


def _explain(fault: ErrorDetails) -> str:
    names, owner = _follow(fault["loc"])
    key, context = ".".join(names), fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"there is no key {key}. {_nearest(names, owner)}"
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            kinds += installed_kinds(names[-1])
            hint = " A kind from another package needs that installed." * (names[0] == "model")
            return f"{key} has no kind {context['tag']}. {suggest(context['tag'], kinds)}{hint}"
        case "union_tag_not_found":
            return f"{key}.kind is missing. Add it."
        case "missing":
            return f"{key} is missing. Add it."
        case "value_error":
            return f"{context['error']}."
        case "model_type" | "model_attributes_type":
            return f"{key} is a table. Set one of its keys, such as {key}.kind if it has one."
    rule = fault["msg"].replace("Input should", "should")
    return f"{key} {rule}, not {reprlib.repr(fault['input'])}."


def _follow(location: tuple[int | str, ...]) -> tuple[list[str], type[BaseModel]]:
    """The key as a person writes it, without pydantic's union tags, and the table that holds it."""
    names: list[str] = []
    owner: type[BaseModel] = Recipe
    candidates = [owner]
    for step in location:
        if tagged := [spec for spec in candidates if _kind(spec) == step]:
            candidates = tagged
            continue
        names.append(str(step))
        if isinstance(step, str) and candidates:
            owner = candidates[0]
            field = owner.model_fields.get(step)
            candidates = list(_specs(field.annotation)) if field else []
            candidates += [spec for spec, origin in LOADED.items() if origin.slot == step]
    return names, owner


def _nearest(names: list[str], owner: type[BaseModel]) -> str:
    """Offer the same name in another table, or else a similar name in this one."""
    tables = {
        table: [key for spec in _specs(field.annotation) for key in spec.model_fields]
        for table, field in Recipe.model_fields.items()
    }
    homes = [f"{table}.{names[-1]}" for table, keys in tables.items() if names[-1] in keys]
    if homes and homes != [".".join(names)]:
        return f"Did you mean {' or '.join(homes)}?"
    keys = [field.alias or key for key, field in owner.model_fields.items()]
    return suggest(names[-1], [*keys, "extends"] if owner is Recipe else keys)


def _specs(annotation: Any) -> Iterator[type[BaseModel]]:
    if inner := get_args(annotation):
        for part in inner:
            yield from _specs(part)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _kind(spec: type[BaseModel]) -> str | None:
    return spec.model_fields["kind"].default if "kind" in spec.model_fields else None
