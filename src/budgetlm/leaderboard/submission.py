"""The one JSON file that stands for a run on the board: making it, and reading it as data."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, ValidationError

from budgetlm.errors import UserError
from budgetlm.evaluation.results import Evaluation
from budgetlm.io.files import content_hash
from budgetlm.io.text import plain
from budgetlm.io.validation import check_schema, first_cause
from budgetlm.runs import RECIPE, Run
from budgetlm.runs.integrity import raw_json
from budgetlm.runs.schema import Environment, Metric, Result
from budgetlm.runtime.trials import Outcome
from budgetlm.spec import Spec, Stored, unstored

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


class Sealed(Stored):
    """A file of the board. Its last key is `checksum`."""

    def sealed(self, **changes: Any) -> Self:
        """Return a copy with these changes, and with the checksum of its contents."""
        copy = self.model_copy(update=changes)
        return copy.model_copy(update={"checksum": checksum(copy.model_dump(mode="json"))})


SealedT = TypeVar("SealedT", bound=Sealed)


class Submission(Sealed):
    """A run as the board stores it."""

    recipe: dict[str, Any]
    """The recipe exactly as the run stored it. A later release's defaults would change its hash."""
    result: Result
    curve: Annotated[list[Point], Field(max_length=MAX_POINTS)]
    evaluation: Evaluation | None
    environment: Environment
    joins_row: Annotated[bool, unstored(False)] = False
    """Whether its row was there already, under a name, hash or description that it keeps."""
    checksum: str
    """A hash of the rest of the file. It shows an edit by hand, and is no signature."""


def checksum(data: dict[str, Any]) -> str:
    """Hash a submission's JSON, without its checksum."""
    return content_hash({key: value for key, value in data.items() if key != "checksum"})


def from_run(run: Run, evaluation: Evaluation | None) -> Submission:
    """Make the submission of a run, with one of its evaluations or none."""
    result = run.result
    return Submission(
        recipe=_as_stored(run),
        result=result.model_copy(update={"trials": _without_errors(result.trials)}),
        curve=thinned(run.metrics()),
        evaluation=publishable(evaluation) if evaluation else None,
        environment=run.environment,
        checksum="",
    ).sealed()


def publishable(evaluation: Evaluation) -> Evaluation:
    """Return the evaluation without the error messages of its trials."""
    tasks = {
        name: task.model_copy(update={"path_trials": _without_errors(task.path_trials)})
        for name, task in evaluation.tasks.items()
    }
    return evaluation.model_copy(update={"tasks": tasks})


def _without_errors(trials: Sequence[Outcome]) -> list[Outcome]:
    """A compiler's error can name a folder, a user or a host."""
    return [
        each.model_copy(update={"detail": None}) if each.verdict == "failed" else each
        for each in trials
    ]


def _as_stored(run: Run) -> dict[str, Any]:
    checked = run.recipe.model_dump(mode="json")  # refuses one that has been edited
    return raw_json(run.folder / RECIPE) or checked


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
    return parse_as(content, Submission, "result", "`budgetlm leaderboard add RUN`")


def parse_as(
    content: bytes, kind: type[SealedT], key: str, command: str
) -> tuple[SealedT, dict[str, Any]]:
    """Parse a file of the board, which has `key` and is written by `command`."""
    try:
        text = content.decode("utf-8-sig")
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise UserError(f"It is not UTF-8. Submit the file as {command} wrote it.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"It is not valid JSON ({error}).") from None
    if not isinstance(data, dict) or not {"schema", key} <= data.keys():
        raise UserError(f"It is not a {kind.__name__.lower()}. Make one with {command}.")
    _check_bounds(data)
    try:
        _check_schemas(data, kind)
        return kind.model_validate_json(text), data
    except ValidationError as error:
        raise UserError(f"It does not fit the schema ({short_cause(error, kind)}).") from None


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


def _check_schemas(data: dict[str, Any], whole: type[Stored]) -> None:
    parts: list[tuple[Any, type[Stored]]] = [
        (data, whole),
        (data.get("result"), Result),
        (data.get("evaluation"), Evaluation),
        (data.get("environment"), Environment),
    ]
    for part, kind in parts:
        if isinstance(part, dict):
            check_schema(part.get("schema"), kind.newest_schema(), f"Its {kind.__name__.lower()}")
