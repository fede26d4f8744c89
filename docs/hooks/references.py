"""A MkDocs hook that writes the reference pages from the code, so that they cannot go stale.

It replaces each `<!-- generated: NAME -->` with the Markdown of the function of that name.
Typer has its own copy of click, which the MkDocs plug-ins for click do not recognise.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import griffe
import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import budgetlm
from budgetlm import leaderboard
from budgetlm.cli import app
from budgetlm.io.validation import kind_of, specs_in
from budgetlm.recipe import Recipe
from budgetlm.runs.schema import Environment, Metric, RunConfig

SOURCE = Path(__file__).parents[2] / "src"
TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "path",
    NoneType: "null",
    Any: "anything",
}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}

Specs = tuple[type[BaseModel], ...]


def on_page_markdown(markdown: str, **_: object) -> str:
    writers = {each.__name__: each for each in (commands, functions, recipe_keys, outputs)}
    return re.sub(
        r"<!-- generated: (\w+) -->", lambda match: "\n\n".join(writers[match[1]]()), markdown
    )


def commands(command: Any = None, name: str = "budgetlm") -> Iterator[str]:
    """Yield a section for a command, by default the root, and for each command below it."""
    command = command or typer.main.get_command(app)
    context = typer.Context(command, info_name=name)
    yield f"## {name}"
    yield _escaped(command.help or "")
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    lines = []
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            unset = parameter.default is None or parameter.default is False
            default = "" if unset else f"`{parameter.default}`"
            default = "required" if parameter.required else default
            lines.append([f"`{record[0]}`", default, _escaped(parameter.help or "")])
    yield _table(["Argument or option", "Default", "Meaning"], lines)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def functions() -> Iterator[str]:
    """Yield mkdocstrings' directive for each public name, with the functions first."""
    for module in (budgetlm, leaderboard):
        yield f"## {module.__name__}"
        names = [name for name in module.__all__ if not name.startswith("_")]
        if module is leaderboard:
            names = [name for name in names if name not in budgetlm.__all__]
        for name in sorted(names, key=lambda name: (name[0].isupper(), name)):
            yield f"::: {module.__name__}.{name}"


def recipe_keys() -> Iterator[str]:
    """Yield a section for each table of a recipe, and for each kind that it can have."""
    yield "## Top-level keys"
    yield from _recipe_table("", (Recipe,), {})


def _recipe_table(path: str, specs: Specs, seen: dict[Specs, str]) -> Iterator[str]:
    """Describe one table, and then the tables in it. Keys that all kinds share are shown once."""
    seen[specs] = path
    keys = {spec: _keys(spec) for spec in specs}
    shared = [key for key in keys[specs[0]] if all(key in keys[spec] for spec in specs)]
    if kind_of(specs[0]) is None:
        yield _escaped(_docstring(specs[0])) if path else ""
    elif shared:
        yield "Every kind has these keys:"
    yield _key_table(shared)
    for spec in filter(kind_of, specs):
        yield f'### kind = "{kind_of(spec)}" {{ #{_anchor(path)}-{kind_of(spec)} }}'
        yield _escaped(text := _docstring(spec))
        for base in spec.__mro__[1:]:
            if f"`{base.__name__}`" in text:  # It refers the reader to its base class.
                yield f"`{base.__name__}`: {_escaped(_docstring(base))}"
        yield _key_table([key for key in keys[spec] if key not in shared])
    for spec in specs:
        for name, field in spec.model_fields.items():
            inner = tuple(specs_in(field.annotation))
            if inner and inner not in seen:
                inner_path = f"{path}.{name}".lstrip(".")
                yield f"## {inner_path} {{ #{_anchor(inner_path)} }}"
                yield from _recipe_table(inner_path, inner, seen)


def _keys(spec: type[BaseModel]) -> list[list[str]]:
    """List the name, values, default and meaning of each key that a recipe may give."""
    lines = []
    for name, field in spec.model_fields.items():
        if name in ("kind", "schema_version"):
            continue
        inner = list(specs_in(field.annotation))
        values = _type_text(field.annotation, field.metadata).removesuffix(" or null")
        if inner:
            values = "list of tables" if get_origin(field.annotation) is list else "table"
        meaning = _docstring(spec, name)
        if not meaning and len(inner) == 1:
            meaning = _docstring(inner[0])
        lines.append([f"`{name}`", values, _default_text(field), _escaped(meaning)])
    return lines


def _key_table(lines: Sequence[Sequence[str]]) -> str:
    return _table(["Key", "Values", "Default", "Meaning"], lines)


def _anchor(path: str) -> str:
    return path.replace(".", "-")


def _default_text(field: FieldInfo) -> str:
    if field.is_required():
        return "automatic"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, BaseModel):
        kind = kind_of(type(default))
        return f"kind `{kind}`" if kind else ""
    if default is None:
        return "not set"
    return f"`{default:g}`" if type(default) is float else f"`{json.dumps(default)}`"


def outputs() -> Iterator[str]:
    """Yield the fields of what each public function returns, and of what a run stores."""
    returned = {
        name: get_type_hints(function)["return"]
        for name in budgetlm.__all__
        if inspect.isfunction(function := getattr(budgetlm, name))
    }
    returned = {name: hint for name, hint in returned.items() if any(_records_in(hint))}
    lines = [[f"`{name}`", _type_text(hint)] for name, hint in sorted(returned.items())]
    yield _table(["Function", "Returns"], lines)
    waiting, records = [*returned.values(), RunConfig, Metric, Environment], {}
    while waiting:
        for record in _records_in(waiting.pop()):
            if record not in records and record is not Recipe:
                records[record] = _fields(record)
                waiting += [field.annotation for field in records[record].values()]
    for record in sorted(records, key=lambda record: record.__name__):
        yield f"## {record.__name__} {{ #{_full_name(record)} }}"
        yield _escaped(_docstring(record))
        lines = []
        for name, field in records[record].items():
            note = " It is not in the JSON." if field.exclude else ""
            meaning = _escaped(_docstring(record, name) + note)
            lines.append([f"`{field.alias or name}`", _type_text(field.annotation), meaning])
        yield _table(["Field", "Type", "Meaning"], lines)


def _is_record(hint: Any) -> bool:
    return isinstance(hint, type) and (
        issubclass(hint, BaseModel) or dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")
    )


def _records_in(hint: Any) -> Iterator[type]:
    """Yield the pydantic models, dataclasses and named tuples that a type hint mentions."""
    if _is_record(hint):
        yield hint
    for argument in get_args(hint):
        yield from _records_in(argument)


def _fields(record: type) -> dict[str, FieldInfo]:
    if issubclass(record, BaseModel):
        computed = {name: each.return_type for name, each in record.model_computed_fields.items()}
        return record.model_fields | _as_fields(computed)
    return _as_fields(get_type_hints(record))


def _as_fields(hints: dict[str, Any]) -> dict[str, FieldInfo]:
    return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}


def _type_text(hint: Any, metadata: Sequence[Any] = ()) -> str:
    """Say in words which values a type hint and pydantic's bounds on it allow."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _type_text(arguments[0], [*metadata, *arguments[1:]])
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(_type_text(each, metadata) for each in arguments))
    if origin is Literal:
        return ", ".join(f"`{json.dumps(value)}`" for value in arguments)
    if origin is dict:
        return f"{_type_text(arguments[1])}, by name"
    if origin is tuple and Ellipsis not in arguments:
        return f"list of {len(arguments)}, each {_type_text(arguments[0])}"
    if origin is not None:
        return f"list of {_type_text(arguments[0])}"
    if hint is Recipe:
        return "[Recipe](recipe-keys.md)"
    if _is_record(hint):
        return f"[{hint.__name__}](#{_full_name(hint)})"
    rules = [rule for each in metadata for rule in getattr(each, "metadata", [each])]
    bounds = [
        f"{sign}&nbsp;{getattr(rule, name):,}"
        for rule in rules
        for name, sign in BOUNDS.items()
        if hasattr(rule, name)
    ]
    return f"{TYPE_NAMES.get(hint) or hint.__name__} {' and '.join(bounds)}".rstrip()


@cache
def _package() -> griffe.Module:
    return griffe.load("budgetlm", search_paths=[SOURCE])


def _docstring(owner: type, attribute: str | None = None) -> str:
    """Return the docstring of a class, or of an attribute that the class has or inherits."""
    for base in owner.__mro__ if attribute else [owner]:
        if base.__module__.startswith("budgetlm."):
            found = _package()[_full_name(base).removeprefix("budgetlm.")]
            found = found.members.get(attribute) if attribute else found
            if found is not None and found.docstring:
                return found.docstring.value
    return ""


def _full_name(owner: type) -> str:
    return f"{owner.__module__}.{owner.__qualname__}"


def _escaped(text: str) -> str:
    """Keep prose from being read as HTML, links or emphasis. Code in backticks is left alone."""
    return re.sub(
        r"`[^`]*`|[<\[*|]",
        lambda match: match[0] if match[0][0] == "`" else f"&#{ord(match[0])};",
        text,
    )


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Write a Markdown table, or nothing if it has no lines."""
    body = [" | ".join(" ".join(cell.split()) for cell in line) for line in lines]
    head = [" | ".join(header), " | ".join("---" for _ in header)]
    return "\n".join(f"| {line} |" for line in head + body) if body else ""
