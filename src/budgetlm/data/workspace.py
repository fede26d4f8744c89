"""The output folder while a corpus is being prepared in it."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from budgetlm.data.manifest import COUNTS, ORDER, Manifest, is_prepared, read_manifest
from budgetlm.data.tokenizer import FILE_NAME
from budgetlm.errors import UserError, cannot_write
from budgetlm.io.files import write_text, writing
from budgetlm.io.folders import HeldFolder, guarded, refuse_moved

log = logging.getLogger(__name__)

UNFINISHED = ".unfinished"
_LOCK = "lock"
_RETRY_S = 0.05
_REQUEST = "request"
_PARTIAL = ".*.partial"
_OUTPUTS = (FILE_NAME, COUNTS, ORDER, "train-*.bin", "validation-*.bin", _PARTIAL)


def finished(out: Path, request: str) -> Manifest | None:
    """Return the manifest if `out` already answers this request. Refuse another corpus."""
    if is_prepared(out):
        manifest = read_manifest(out)
        if manifest.request != request:
            raise UserError(
                f"{out} holds a corpus prepared from other text or options. "
                "Choose another --out, or delete that folder."
            )
        return manifest
    return None


def request_in(out: Path) -> str | None:
    """Return the key of the request that was prepared, or begun, in `out`."""
    if is_prepared(out):
        return read_manifest(out).request
    note = out / UNFINISHED / _REQUEST
    return note.read_text(encoding="latin-1") if note.exists() else None


def refuse_foreign(out: Path) -> None:
    """Refuse an output folder that holds anything but a corpus, finished or not."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Choose a new or empty folder for --out.")
    names = [path.name for path in out.iterdir()] if out.is_dir() else []
    if names and UNFINISHED not in names and not is_prepared(out):
        raise UserError(f"{out} is not empty. Choose a new or empty folder for --out.")


@contextmanager
def claimed(out: Path, request: str) -> Iterator[Path]:
    """Yield a locked work folder in `out`, with whatever an earlier try at `request` left.

    It is removed once the manifest exists, and kept after an interruption.
    """
    created = not out.exists()
    work = out / UNFINISHED
    try:
        work.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(out, error) from None
    with locked(work / _LOCK, f"preparing {out}"):
        held = HeldFolder(out)
        try:
            with guarded(out), writing(out):
                if not is_prepared(out):
                    _forget_other_request(out, work, request)
                yield work
        except KeyboardInterrupt:
            log.info("Stopped. The same command carries on from what has been saved.")
            raise
        finally:
            if not held.has_moved:
                _tidy(out, created)


def _tidy(out: Path, created: bool) -> None:
    nothing_to_resume = all(path.name in (_LOCK, _REQUEST) for path in (out / UNFINISHED).glob("*"))
    if is_prepared(out) or nothing_to_resume:
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    if created:
        with suppress(OSError):
            out.rmdir()


@contextmanager
def locked(path: Path, doing: str) -> Iterator[None]:
    """Hold a lock file. While waiting for it, tell the user what its holder is `doing`."""
    lock, waiting = FileLock(path), False
    while not lock.is_locked:
        # The process that held the lock may remove its folder when it ends.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=waiting)
        except FileNotFoundError:
            time.sleep(_RETRY_S)
        except Timeout:
            log.info("Waiting for another process that is %s", doing)
            waiting = True
    try:
        yield
    finally:
        lock.release()


def start_again(work: Path, request: str) -> None:
    """Drop the work done so far, with any files that it has finished, and keep the claim."""
    refuse_moved(work)
    for path in list(work.parent.iterdir()):
        if any(fnmatch(path.name, pattern) for pattern in _OUTPUTS):
            path.unlink()
    clear(work)
    write_text(work / _REQUEST, request)


def clear(work: Path) -> None:
    """Drop the work done so far, which could never become a corpus."""
    refuse_moved(work)
    for path in list(work.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK:
            path.unlink()


def _forget_other_request(out: Path, work: Path, request: str) -> None:
    note = work / _REQUEST
    if note.exists():
        if note.read_text(encoding="latin-1") == request:
            log.info("Carrying on with the unfinished preparation in %s", out)
            for partial in [*out.glob(_PARTIAL), *work.glob(_PARTIAL)]:
                partial.unlink()  # left by a process that was killed while it wrote
            return
        log.info("Starting again: the unfinished work in %s was for other text or options", out)
        start_again(work, request)
    else:
        clear(work)
        write_text(note, request)
