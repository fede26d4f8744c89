"""Files that are replaced atomically, and stored JSON that is read back checked."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from budgetlm.errors import UserError
from budgetlm.spec import Stored

StoredT = TypeVar("StoredT", bound=Stored)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling path to write to. It replaces `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_stored(path: Path, value: Stored) -> None:
    write_text(path, value.model_dump_json(indent=2) + "\n")


def read_stored(path: Path, kind: type[StoredT]) -> StoredT:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if json.loads(text)["schema"] > kind.model_fields["schema_version"].default:
            raise UserError(f"{path} was written by a newer budgetlm. Upgrade to open it.")
        return kind.model_validate_json(text)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, KeyError, TypeError):
        cause = "not JSON with a schema number"
    raise UserError(f"{path} is damaged ({cause}). Restore it from a copy.")


def content_hash(value: Any) -> str:
    """A short hash of JSON data that ignores key order and spacing."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def cache_folder() -> Path:
    """Where prepared corpora and other files that can be rebuilt are kept."""
    if folder := os.environ.get("BUDGETLM_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "budgetlm"
