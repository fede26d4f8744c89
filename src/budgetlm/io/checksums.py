"""`checksums.json`: what the files of a run or a fine-tuned model held when they were written.

A folder without it, such as an older one, is read without these checks.
"""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field, JsonValue

from budgetlm.errors import Damaged
from budgetlm.io.files import RESTORE, content_hash, file_hash, read_stored, write_stored
from budgetlm.io.terminal import ONCE
from budgetlm.spec import Stored

log = logging.getLogger(__name__)

CHECKSUMS = "checksums.json"


class Checksums(Stored):
    """Both tables have a file's path within the folder as their key."""

    files: dict[str, str] = Field(default_factory=dict)
    copies: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """Small files whole, so that an edit can be named and a damaged one rebuilt."""
    own: str = ""
    """The hash of the two tables, so that damage here is not blamed on another file."""

    def differs(self, folder: Path, name: str) -> bool:
        """Say whether a file is listed, and is now missing or holds something else."""
        return name in self.files and checksum(folder / name) != self.files[name]

    def verify(self, folder: Path, prefix: str = "", fix: str = RESTORE) -> None:
        """Raise `Damaged` unless each listed file whose path starts with `prefix` is unchanged."""
        for name in self.files:
            if name.startswith(prefix) and self.differs(folder, name):
                raise changed(folder / name, fix)


def checksum(path: Path) -> str | None:
    """Hash a file, or return None if it cannot be read. JSON may be saved again in any layout."""
    try:
        if path.suffix == ".json":
            return content_hash(json.loads(path.read_text(encoding="utf-8-sig")))
        if path.suffix == ".jsonl":
            return content_hash(path.read_text(encoding="utf-8-sig").split())
        return file_hash(path)
    except (OSError, ValueError, RecursionError):
        return None


def changed(path: Path, fix: str = RESTORE) -> Damaged:
    cause = (
        "is damaged, or is not the file that was stored there" if path.exists() else "is missing"
    )
    return Damaged(f"{path} {cause}. {fix}")


def read_checksums(folder: Path) -> Checksums:
    """Return a folder's checksums, which are empty if it has none that can be trusted."""
    if not (folder / CHECKSUMS).exists():
        return Checksums()
    try:
        found = read_stored(folder / CHECKSUMS, Checksums)
        if found.own == content_hash([found.files, found.copies]):
            return found
    except Damaged:
        pass
    path = folder / CHECKSUMS
    log.warning("%s is damaged, so the folder is read with fewer checks.", path, extra=ONCE)
    return Checksums()


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Hash the files that exist of `names`, where a subfolder stands for all of its own."""
    paths = [path for name in names for path in (folder / name, *(folder / name).rglob("*"))]
    found = {path.relative_to(folder).as_posix(): checksum(path) for path in sorted(paths)}
    return {name: each for name, each in found.items() if each}


def write_checksums(
    folder: Path, files: dict[str, str], copies: dict[str, dict[str, JsonValue]]
) -> None:
    own = content_hash([files, copies])
    write_stored(folder / CHECKSUMS, Checksums(files=files, copies=copies, own=own))
