"""The one JSON file that stands for a run on the board: making it, and reading it as data."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from budgetlm.errors import UserError
from budgetlm.evaluation.results import Evaluation
from budgetlm.io.files import content_hash, read_stored
from budgetlm.io.text import plain
from budgetlm.io.validation import check_schema, first_cause
from budgetlm.recipe import Recipe
from budgetlm.runs import RECIPE, Run
from budgetlm.runs.schema import Environment, Metric, Result
from budgetlm.spec import Spec, Stored

MAX_FILE_BYTES = 256 * 1024
MAX_POINTS = 128
MAX_TEXT = 2000
MAX_CAUSE = 200
MAX_NESTING = 16
MAX_NUMBER = 2**64
"""Room for any seed or FLOP rate, and small enough that no later arithmetic can overflow."""

T = TypeVar("T")


class Point(Spec):
    """One point of a run's loss curve."""

    step: int
    train_s: float
    tokens: int
    loss: float | None = None
    val_loss: float | None = None


class Submission(Stored):
    """A run as the board stores it."""

    recipe: dict[str, Any]
    """The recipe exactly as the run stored it. A later release's defaults would change its hash."""
    result: Result
    curve: Annotated[list[Point], Field(max_length=MAX_POINTS)]
    evaluation: Evaluation | None
    environment: Environment
    checksum: str
    """A hash of the rest of the file. It shows an edit by hand, and is no signature."""


def checksum(data: dict[str, Any]) -> str:
    """Hash a submission's JSON, without its checksum."""
    return content_hash({key: value for key, value in data.items() if key != "checksum"})


def from_run(run: Run, evaluation: Evaluation | None) -> Submission:
    """Make the submission of a run, with one of its evaluations or none."""
    unsealed = Submission(
        recipe=_as_stored(run),
        result=run.result,
        curve=thinned(run.metrics()),
        evaluation=evaluation,
        environment=run.environment,
        checksum="",
    )
    return unsealed.model_copy(update={"checksum": checksum(unsealed.model_dump(mode="json"))})


def _as_stored(run: Run) -> dict[str, Any]:
    read_stored(run.folder / RECIPE, Recipe)  # names the cause if the file is missing or damaged
    return json.loads((run.folder / RECIPE).read_text(encoding="utf-8-sig"))


def thinned(metrics: Sequence[Metric]) -> list[Point]:
    """Keep evenly spaced points, choosing separately among the rare validated ones."""
    validated = [index for index, line in enumerate(metrics) if line.val_loss is not None]
    kept = {*_spaced(validated, 24), *_spaced(range(len(metrics)), 40)}
    fields = set(Point.model_fields)
    return [Point(**metrics[index].model_dump(include=fields)) for index in sorted(kept)]


def _spaced(items: Sequence[T], most: int) -> Sequence[T]:
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]


def read_bytes(path: Path) -> bytes:
    """Read a stranger's file, which may be a link to anywhere or have no end."""
    if path.is_symlink():
        raise UserError("It is a link. Put the file itself there.")
    if not path.is_file():
        raise UserError("There is no such file.")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"The file is too large: the limit is {MAX_FILE_BYTES // 1024} KiB.")
    return content


def parse(content: bytes) -> tuple[Submission, dict[str, Any]]:
    """Return the submission and its JSON as written. Nothing in it is imported, opened or run."""
    try:
        text = content.decode("utf-8-sig")
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise UserError("It is not UTF-8. Submit the file as `leaderboard add` wrote it.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"It is not valid JSON ({error}).") from None
    if not isinstance(data, dict) or not {"schema", "result"} <= data.keys():
        raise UserError("It is not a submission. Make one with `budgetlm leaderboard add RUN`.")
    _check_bounds(data)
    try:
        _check_schemas(data)
        return Submission.model_validate_json(text), data
    except ValidationError as error:
        raise UserError(f"It does not fit the schema ({short_cause(error, Submission)}).") from None


def short_cause(error: ValidationError, model: type[Spec]) -> str:
    """Describe the first fault on one short line, since it may quote a stranger's text."""
    cause = plain(first_cause(error, model))
    return cause if len(cause) <= MAX_CAUSE else f"{cause[:MAX_CAUSE]}..."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # With a repeated key, a reviewer could read one value while the board uses the other.
    data = dict(pairs)
    if len(data) < len(pairs):
        raise ValueError("an object repeats a key")
    return data


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield every key and plain value in JSON data, each with its dotted place."""
    place = ".".join(path)[:120]
    if len(path) > MAX_NESTING:
        raise UserError(f"{place} is nested more than {MAX_NESTING} deep.")
    if not isinstance(value, dict | list):
        yield place, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield place, key
        yield from leaves(item, (*path, str(key)))


def _check_bounds(data: dict[str, Any]) -> None:
    for place, value in leaves(data):
        if isinstance(value, str) and len(value) > MAX_TEXT:
            raise UserError(f"{place} is too long: the limit is {MAX_TEXT:,} characters.")
        if isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
            raise UserError(f"{place} is not a finite number below 2^64.")


def _check_schemas(data: dict[str, Any]) -> None:
    parts: list[tuple[Any, type[Stored]]] = [
        (data, Submission),
        (data["result"], Result),
        (data.get("evaluation"), Evaluation),
        (data.get("environment"), Environment),
    ]
    for part, kind in parts:
        if isinstance(part, dict):
            check_schema(part.get("schema"), kind.newest_schema(), f"Its {kind.__name__.lower()}")
