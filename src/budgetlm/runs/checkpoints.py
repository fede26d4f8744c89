"""Find and read a run's checkpoints, which another process may be replacing meanwhile."""

import logging
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from budgetlm.clock import Budget, Clock
from budgetlm.errors import UserError
from budgetlm.io.terminal import ONCE
from budgetlm.io.validation import check_schema

log = logging.getLogger(__name__)

CHECKPOINT_SCHEMA = 1


def newest_checkpoint(folder: Path | str) -> Path | None:
    """Return the newest undamaged checkpoint, for `ckpt_path`, or None if the folder has none.

    Raises:
        UserError: There are checkpoints, and all are damaged.
    """
    paths = sorted(Path(folder).glob("step-*.ckpt"), reverse=True)
    for path in paths:
        if _is_whole(path):
            return path
        if not (path.exists() or path.is_symlink()):  # training has saved newer ones
            return newest_checkpoint(folder)
        log.warning(
            "%s is damaged. Leaving it in place and trying the one before.", path, extra=ONCE
        )
    if paths:
        raise UserError(
            f"Every checkpoint in {folder} is damaged. Restore one from a copy, or move them "
            "elsewhere to start the run again."
        )
    return None


def saved_clock(checkpoint: Path | None, budget: Budget) -> Clock:
    """Read the clock from a checkpoint, without loading any weights."""
    if checkpoint is None:
        return Clock(budget)
    return _clock_in(read_checkpoint(checkpoint, "meta"), budget)


def newest_weights(
    folder: Path, budget: Budget, check: Callable[[Path, dict[str, Any]], None]
) -> tuple[dict[str, Tensor], Clock] | None:
    """Read the model's weights and the clock from the newest whole checkpoint, if there is one."""
    while path := newest_checkpoint(folder):
        try:
            check(path, saved := read_checkpoint(path, "cpu"))
        except FileNotFoundError:
            continue
        weights = {key.removeprefix("model."): each for key, each in saved["state_dict"].items()}
        return weights, _clock_in(saved, budget)
    return None


def read_checkpoint(path: Path, device: str) -> dict[str, Any]:
    saved: dict[str, Any] = torch.load(path, map_location=device, weights_only=True)
    if not isinstance(saved, dict) or "schema" not in saved:
        raise UserError(f"{path} is another program's checkpoint. Move it out of the run.")
    check_schema(saved["schema"], CHECKPOINT_SCHEMA, path)
    return saved


def _clock_in(saved: dict[str, Any], budget: Budget) -> Clock:
    clock = Clock(budget)
    clock.load_state_dict(saved["callbacks"]["BudgetCallback"]["clock"])
    return clock


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but never reads them
            if archive.testzip() is not None:
                return False
        torch.load(path, map_location="meta", weights_only=True)
    except Exception:  # what zipfile, zlib and pickle raise on damage has no narrower class
        return False
    return True
