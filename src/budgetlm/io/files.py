"""Replace files atomically, and validate stored JSON when it is read back."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from budgetlm.errors import NO_ROOM, Damaged, UserError
from budgetlm.io.folders import refuse_moved
from budgetlm.io.validation import check_schema, first_cause
from budgetlm.spec import Stored

StoredT = TypeVar("StoredT", bound=Stored)
RESTORE = "Restore it from a copy."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Raise a lack of room as an OSError that names `path`, whichever library was writing."""
    try:
        yield
    except Exception as error:  # libraries in Rust and C++ give only the system's words
        said = f"{error} {error.__context__}"
        number = next((number for number in NO_ROOM if os.strerror(number) in said), None)
        if number is None or isinstance(error, UserError):
            raise
        raise OSError(number, os.strerror(number), str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling path to write to. It replaces `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    refuse_moved(path)
    try:
        with writing(path):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file atomically, in UTF-8 with Unix line ends."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_stored(path: Path, value: Stored) -> None:
    write_text(path, value.model_dump_json(indent=2) + "\n")


def read_stored(path: Path, kind: type[StoredT], fix: str = RESTORE) -> StoredT:
    """Read a stored file. Raise `Damaged`, with `fix`, or a UserError if it is too new."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        check_schema(json.loads(text, parse_int=_bounded)["schema"], kind.newest_schema(), path)
        return kind.model_validate_json(text)
    except OSError as error:
        raise Damaged(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        cause = first_cause(error, kind)
    except OverflowError:
        cause = "a number is far too large"
    except (ValueError, KeyError, TypeError, RecursionError):
        cause = "not JSON with a schema number"
    raise Damaged(f"{path} is damaged ({cause}). {fix}")


def _bounded(digits: str) -> int:
    if abs(number := int(digits)) >= 2**64:
        raise OverflowError
    return number


def content_hash(value: Any) -> str:
    """Return a short hash of JSON data that ignores key order and spacing."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """Return the folder for prepared corpora and other files that can be rebuilt."""
    if folder := os.environ.get("BUDGETLM_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "budgetlm"
