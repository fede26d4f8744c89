"""Paths as users give them."""

import errno
import os
from pathlib import Path

from budgetlm.errors import UserError


def user_path(name: str | os.PathLike[str]) -> Path:
    """Expand `~` as a shell does, so that `~draft.txt` stays a file's name."""
    try:
        path = Path(os.path.expanduser(name))  # noqa: PTH111
        os.stat(path)  # noqa: PTH116
    except (ValueError, OSError) as error:
        if isinstance(error, ValueError) or error.errno == errno.ENAMETOOLONG:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"{str(name)[:60]!r} cannot be a path ({cause}). Check it.") from None
    return path
