"""Recognise a folder that is already divided into training, validation and test files."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from budgetlm.data.manifest import TRAIN, VALIDATION

log = logging.getLogger(__name__)

TEST = "test"
_NAMES = {"train": TRAIN, "test": TEST} | dict.fromkeys(
    ("validation", "valid", "val", "dev"), VALIDATION
)
# train, train.csv, train-00001-of-00004.parquet and wiki.train.txt, but not train-times.txt.
_NAMED = re.compile(rf"(?:^|\.)({'|'.join(_NAMES)})(?:$|\.|[-_]\d)")


def divide(folder: Path, files: Sequence[Path], wary: bool = True) -> dict[str, list[Path]]:
    """Return the files of each split. Unless the folder is divided, all are training text.

    Without `wary`, any name for training divides it, as in corpora that were made by method 1.
    """
    found = {path: each for path in files if (each := _split_of(folder, path))}
    homes = {home for home, split in found.values() if split == TRAIN}
    named = {p: split for p, (home, split) in found.items() if (home in homes if wary else homes)}
    if wary and not _is_division(folder, files, named, folder in homes):
        named = {}
    return {
        split: [path for path in files if named.get(path, TRAIN) == split]
        for split in (TRAIN, VALIDATION, TEST)
    }


def _is_division(folder: Path, files: Sequence[Path], named: dict[Path, str], on_top: bool) -> bool:
    """Tell splits from a data set that lies among other text, and from topics with such names."""
    if set(named.values()) <= {TRAIN}:
        return False
    sizes = {path: path.stat().st_size for path in files}
    half = sum(sizes.values()) / 2
    if not on_top and sum(sizes[path] for path in named) < half:
        return False
    for split in VALIDATION, TEST:
        if sum(sizes[path] for path in named if named[path] == split) > half:
            log.warning(
                "Most of the text in %s is named like a %s split, so it is taken as ordinary text. "
                "To hold it out, give the training files alone, and the others as --validation.",
                *(folder, split),
            )
            return False
    return True


def _split_of(folder: Path, path: Path) -> tuple[Path, str] | None:
    """Return the folder in which a name first puts this file in a split, and that split."""
    for name in path.relative_to(folder).parts:
        if found := _NAMED.search(name.lower()):
            return folder, _NAMES[found[1]]
        folder /= name
    return None
