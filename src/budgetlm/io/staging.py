"""A hidden folder beside a target, in which that is put together before it takes its place."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from budgetlm.errors import UserError
from budgetlm.io.files import content_hash, writing

_PREFIX, _LOCK = ".budgetlm-", "lock"
_REMOVE_AT_END_OF_INPUT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


@contextmanager
def staging(target: Path, flag: str) -> Iterator[Path]:
    """Claim `target` for this process, and yield an empty folder on its disk.

    The folder is removed however the process ends. After a power cut, the next claim removes it.
    """
    target = target.resolve()
    prefix = f"{_PREFIX}{content_hash(target.name)}-"
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        own = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    with _removed_afterwards(own), FileLock(own / _LOCK):
        for other in sorted(target.parent.glob(f"{_PREFIX}*/{_LOCK}")):
            if other.parent == own:
                continue
            if not _is_held(other):
                shutil.rmtree(other.parent, ignore_errors=True)
            elif other.parent.name.startswith(prefix):
                raise UserError(
                    f"Another command is writing {target}. Wait for it, or give {flag} another "
                    "folder."
                )
        (own / "files").mkdir()
        yield own / "files"


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout | PermissionError)


@contextmanager
def _removed_afterwards(folder: Path) -> Iterator[None]:
    """Leave the removal to a child, whose input also ends if this process is killed."""
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AT_END_OF_INPUT, str(folder)]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        child.kill()  # a forked process may still hold the pipe open
        child.communicate()
        shutil.rmtree(folder, ignore_errors=True)
