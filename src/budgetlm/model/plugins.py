"""Kinds from other installed packages. One is imported only when a recipe names it."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Annotated, Any, NamedTuple

from pydantic import Field, GetCoreSchemaHandler, TypeAdapter, ValidationError
from pydantic_core import core_schema

from budgetlm.errors import first_line
from budgetlm.spec import Spec


class Origin(NamedTuple):
    """The slot of a plug-in's kind, and the package that provides it."""

    slot: str
    package: str
    version: str


LOADED: dict[type[Spec], Origin] = {}
"""The kinds imported so far."""


class OpenTo:
    """Annotates a slot's union, which then also takes the entry points `budgetlm.<slot>`."""

    def __init__(self, slot: str, base: type[Spec]) -> None:
        self.slot, self.base = slot, base

    def __get_pydantic_core_schema__(
        self, union: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(
            self._validate, handler(union), serialization=core_schema.simple_ser_schema("any")
        )

    def _validate(self, value: Any, as_shipped: core_schema.ValidatorFunctionWrapHandler) -> Any:
        try:
            return as_shipped(value)
        except ValidationError as error:
            fault = error.errors()[0]
            kind = fault["ctx"]["tag"] if fault["type"] == "union_tag_invalid" else None
            if kind is None or not self._is_installed(kind):
                raise
        return _adapter(self.slot, kind, self.base).validate_python(value)

    def _is_installed(self, kind: str) -> bool:
        """Look among the imported kinds first, since reading the entry points is slow."""
        imported = (spec for spec, origin in LOADED.items() if origin.slot == self.slot)
        known = [spec.model_fields["kind"].default for spec in imported]
        return kind in known or kind in installed_kinds(self.slot)


def origins_of(components: Sequence[Spec]) -> list[Origin]:
    """Name the package of each component that comes from a plug-in."""
    return [LOADED[type(component)] for component in components if type(component) in LOADED]


def installed_kinds(slot: str) -> list[str]:
    return sorted(entry_points(group=f"budgetlm.{slot}").names)


@cache
def _adapter(slot: str, kind: str, base: type[Spec]) -> TypeAdapter[Any]:
    found = entry_points(group=f"budgetlm.{slot}", name=kind)
    packages = sorted((each.dist.name, each.dist.version) for each in found if each.dist)
    whose = f"the {slot} kind {kind} of {' and '.join(name for name, _ in packages)}"
    if len(found) > 1:
        raise ValueError(f"{whose} is ambiguous; uninstall one of those packages")
    try:
        component = found[kind].load()
    except Exception as error:
        raise ValueError(
            f"{whose} cannot be imported ({type(error).__name__}: {first_line(error)}); "
            "repair that package"
        ) from error
    if not (isinstance(component, type) and issubclass(component, base)):
        raise ValueError(f"{whose} must be a subclass of {base.__module__}.{base.__name__}")
    field = component.model_fields.get("kind")
    if field is None or field.default != kind or field.annotation is str:
        raise ValueError(f'{whose} must declare kind: Literal["{kind}"] = "{kind}"')
    LOADED[component] = Origin(slot, *packages[0])
    tagged: Any = Annotated[component, Field(discriminator="kind")]
    return TypeAdapter(tagged)
