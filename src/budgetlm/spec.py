"""The base of everything that budgetlm reads from a recipe or stores as JSON."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]


def unstored(default: Any) -> Any:
    """Mark a key that JSON omits at its default, so that files without it keep their hash."""
    return Field(exclude_if=lambda value: value == default)


class Spec(BaseModel):
    """Strict, frozen data: unknown keys, wrong types and non-finite numbers are refused."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
    )


class Stored(Spec):
    """The top level of a stored file. A subclass raises the default when its format changes."""

    schema_version: int = Field(default=1, alias="schema")
    """The version of the file's format."""

    @classmethod
    def newest_schema(cls) -> int:
        """Return the version of the format that this budgetlm writes."""
        return cls.model_fields["schema_version"].default
