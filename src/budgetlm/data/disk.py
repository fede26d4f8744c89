"""Estimate the disk space that preparing needs, and refuse work that does not fit."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from budgetlm.data import shards
from budgetlm.errors import UserError


def size_text(size: float) -> str:
    """Format a number of bytes in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def token_bytes(text_bytes: float, width: int) -> float:
    """Estimate the disk space for a text's tokens, if each id takes `width` bytes.

    It assumes a cautious 3 bytes of text for each token. Finalising holds one shard twice.
    """
    tokens = text_bytes / 3
    return width * (tokens + min(tokens, shards.SHARD_TOKENS))


def require_space(needs: Mapping[Path, float]) -> None:
    """Refuse unless each folder has the bytes that it needs. Folders may share a disk."""
    for folder in needs:
        disk = folder.stat().st_dev
        needed = sum(size for other, size in needs.items() if other.stat().st_dev == disk)
        if needed > (free := shutil.disk_usage(folder).free):
            raise UserError(
                f"Preparing needs about {size_text(needed)} on the disk of {folder}, but "
                f"{size_text(free)} is free. Make room, take less text (`prepare --max-chars`), or "
                "use another disk (`prepare --out`; BUDGETLM_CACHE for downloads and `train`)."
            )
