"""Keep to the folder that a process began in, when it is renamed and its name is used again."""

import errno
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from budgetlm.errors import UserError

_GUARDED: list["HeldFolder"] = []


class HeldFolder(os.PathLike[str]):
    """A folder that is known by an open handle. As a path, it is wherever the folder is now.

    Only Linux tells the new name of an open folder. Windows refuses to rename one that is in use.
    """

    def __init__(self, path: Path) -> None:
        self.first_path = path
        self.witness: tuple[str, str] | None = None
        """A file's name and a text in it, such as an id, which no other folder has."""
        self._handle: int | None = None
        if hasattr(os, "O_DIRECTORY"):
            self._handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, self._handle)

    def find(self) -> Path | None:
        """Return where the folder is, or None if it was deleted or moved to another disk."""
        if self._handle is None:
            return self.first_path
        places = [self.first_path]
        with suppress(OSError):
            places.append(Path(f"/proc/self/fd/{self._handle}").readlink())
        for place in places:
            with suppress(OSError):
                is_same = os.path.samestat(place.stat(), os.fstat(self._handle))
                if is_same and self._vouched_for(place) is not False:  # it may have been emptied
                    return place
        # Some network and cloud drives number their files anew.
        return self.first_path if self._vouched_for(self.first_path) else None

    def _vouched_for(self, place: Path) -> bool | None:
        with suppress(OSError):
            if self.witness:
                return self.witness[1].encode() in (place / self.witness[0]).read_bytes()
        return None

    @property
    def has_moved(self) -> bool:
        return self.find() != self.first_path

    def __fspath__(self) -> str:
        if (place := self.find()) is None:
            cause = "the folder was deleted, or moved to another disk"
            raise FileNotFoundError(errno.ENOENT, cause, str(self.first_path))
        return str(place)


class Within(os.PathLike[str]):
    """A file or a subfolder of a held folder, wherever that is now."""

    def __init__(self, folder: os.PathLike[str], name: str) -> None:
        self.folder, self.name = folder, name

    def __fspath__(self) -> str:
        return str(Path(self.folder, self.name))


class Moved(UserError):
    """A folder is no longer where a command was writing to it."""


@contextmanager
def guarded(folder: Path) -> Iterator[None]:
    """Inside the block, `refuse_moved` refuses any path in `folder` once that has been renamed."""
    _GUARDED.append(held := HeldFolder(folder.absolute()))
    try:
        yield
    except (UserError, OSError):
        refuse_moved(folder)  # the cause of whatever was missing
        raise
    finally:
        _GUARDED.remove(held)


def refuse_moved(path: Path) -> None:
    """Raise `Moved` if `path` is in a guarded folder whose name now stands for another, or none."""
    for held in tuple(_GUARDED):
        if path.absolute().is_relative_to(held.first_path) and held.has_moved:
            now = f"renamed to {place}" if (place := held.find()) else "moved or deleted"
            raise Moved(
                f"{held.first_path} was {now} while this command worked in it, so it has stopped. "
                "Run it again with the folder's new place, and it carries on."
            )
