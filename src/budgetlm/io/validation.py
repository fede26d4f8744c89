"""Say what is wrong with a recipe, a study or a stored file, in terms of its own keys."""

import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from budgetlm.errors import UserError, suggest

MAX_SHOWN = 4


@dataclass(frozen=True)
class Extensions:
    """What a file may hold beyond the fields that its model declares."""

    top_level_keys: Sequence[str] = ()
    kind_names: Callable[[str], Iterable[str]] = lambda field: ()
    """Return the names of the further kinds that a field accepts."""
    kind_specs: Callable[[str], Iterable[type[BaseModel]]] = lambda field: ()
    """Return the classes of those kinds, as far as they have been imported."""


def explain(
    error: ValidationError, model: type[BaseModel], extensions: Extensions | None = None
) -> str:
    """Describe the first few faults of something that a person wrote, each with its fix.

    There is one line for each fault. A line starts in lower case, to follow "FILE: ".
    """
    described = (_describe(fault, model, extensions or Extensions()) for fault in _faults(error))
    lines = dict.fromkeys(f"{cause}. {fix}".rstrip() for cause, fix in described)
    return "\n".join(list(lines)[:MAX_SHOWN])


def first_cause(error: ValidationError, model: type[BaseModel]) -> str:
    """Describe the first fault in a clause, with no fix, for a file that nobody should edit."""
    return _describe(_faults(error)[0], model, Extensions())[0]


def check_schema(found: object, supported: int, where: object) -> None:
    """Refuse a schema number that is not from 1 to `supported`. `where` starts the message."""
    if type(found) is not int or found < 1:
        raise UserError(
            f"{where} has schema {reprlib.repr(found)}, which no budgetlm writes. "
            f"The newest that this one reads is {supported}."
        )
    if found > supported:
        raise UserError(
            f"{where} has schema {reprlib.repr(found)}, so it was written by a newer budgetlm; "
            "upgrade to open it."
        )


def specs_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models that an annotation names, however deep in unions and lists."""
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from specs_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def kind_of(spec: type[BaseModel]) -> str | None:
    """Return the `kind` that selects a spec in its union, if it has one."""
    return spec.model_fields["kind"].default if "kind" in spec.model_fields else None


def _faults(error: ValidationError) -> list[ErrorDetails]:
    # A misspelt key also leaves the right one missing, and a bad width every size after it.
    return [fault for fault in error.errors() if fault["type"] != "missing"] or error.errors()


@dataclass
class _Place:
    """Where a fault is, without the union tags and list indices that pydantic puts in its path."""

    names: list[str]
    owner: type[BaseModel]
    """The table that holds the last name."""
    accepted: list[type[BaseModel]]
    """The tables that the last name may hold."""
    entry: str = ""
    """Which entry of a list it is in. The first goes unnamed: it may be a lone value."""


def _locate(path: tuple[int | str, ...], model: type[BaseModel], extensions: Extensions) -> _Place:
    place = _Place([], model, [model])
    tag_may_follow = key_follows = False
    for step in path:
        tagged = [spec for spec in place.accepted if step in (kind_of(spec), spec.__name__)]
        if isinstance(step, int):
            if step:
                place.entry = f"in entry {step + 1} of {'.'.join(place.names)}, "
        elif key_follows:
            place.names.append(step)
            key_follows = False
        elif tagged and tag_may_follow:
            place.accepted, tag_may_follow = tagged, False
        elif place.accepted:
            place.names.append(step)
            place.owner = place.accepted[0]
            annotation = _keys(place.owner).get(step)
            place.accepted = [*specs_in(annotation), *extensions.kind_specs(step)]
            tag_may_follow = True
            key_follows = dict in map(get_origin, (annotation, *get_args(annotation)))
    return place


def _describe(
    fault: ErrorDetails, model: type[BaseModel], extensions: Extensions
) -> tuple[str, str]:
    """Return a fault's cause as a clause, and its fix as a sentence or as nothing."""
    place = _locate(fault["loc"], model, extensions)
    key, context = ".".join(place.names) or "it", fault.get("ctx", {})
    given, fix = reprlib.repr(fault["input"]), ""
    match fault["type"]:
        case "extra_forbidden":
            cause, fix = f"there is no key {key}", _suggest_key(place, model, extensions)
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            kinds += extensions.kind_names(place.names[-1])
            cause, fix = f"{key} has no kind {context['tag']}", suggest(context["tag"], kinds)
        case "union_tag_not_found":
            cause, fix = f"{key}.kind is missing", "Add it."
        case "missing":
            cause = f"{key} is missing"
            fix = "Add it." if len(place.names) > 1 else "Add it above the first [table]."
        case "too_short" if not fault["input"]:
            cause, fix = f"{key} is empty", "Give at least one value."
        case "value_error":
            cause = str(context["error"])
        case "model_type" | "model_attributes_type":
            cause, fix = f"{key} takes a table, not {given}", _suggest_table(key, place.accepted)
        case "dict_type":
            cause = f"{key} takes a table, not {given}"
            fix = f"Write it as [{key}], below the other keys."
        case _:
            rule, is_rule = re.subn(r"^\w+ should", "should", fault["msg"])
            cause = f"{key} {rule}, not {given}" if is_rule else f"{key} is not valid: {rule}"
    return place.entry + cause, fix


def _suggest_key(place: _Place, model: type[BaseModel], extensions: Extensions) -> str:
    """Offer the same name in another table, or else a similar name in this one."""
    *table, name = place.names
    top_level = [*_keys(model), *extensions.top_level_keys]
    if table and name in top_level:
        return f"{name} is a top-level key, so in a file it goes above the first [table]."
    keys = list(_keys(place.owner)) if table else top_level
    elsewhere = [
        f"{other}.{name}"
        for other, annotation in _keys(model).items()
        if [other] != table and any(name in _keys(spec) for spec in specs_in(annotation))
    ]
    if not elsewhere:
        return suggest(name, keys)
    here = [".".join([*table, key]) for key in get_close_matches(name, keys, n=1, cutoff=0.85)]
    return f"Did you mean {' or '.join(here + elsewhere)}?"


def _suggest_table(key: str, accepted: list[type[BaseModel]]) -> str:
    if len(accepted) != 1:
        return f"Set one of its keys, such as {key}.kind."
    return f"Its keys are: {', '.join(_keys(accepted[0]))}."


def _keys(spec: type[BaseModel]) -> dict[str, Any]:
    """Map each key of a table, spelled as in a file, to its annotation."""
    return {field.alias or name: field.annotation for name, field in spec.model_fields.items()}
