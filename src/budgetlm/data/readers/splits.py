"""Recognise a folder that is already divided into training, validation and test files."""

import re
from collections.abc import Sequence
from pathlib import Path

from budgetlm.data.manifest import TRAIN, VALIDATION

TEST = "test"
_NAMES = {"train": TRAIN, "test": TEST} | dict.fromkeys(
    ("validation", "valid", "val", "dev"), VALIDATION
)
# train, train.csv, train-00001-of-00004.parquet and wiki.train.txt, but not train-times.txt.
_NAMED = re.compile(rf"(?:^|\.)({'|'.join(_NAMES)})(?:$|\.|[-_]\d)")


def divide(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the files of each split. Unless one is named for training, all are training text."""
    named = {path: _split_of(path.relative_to(folder)) for path in files}
    if TRAIN not in named.values():
        named = dict.fromkeys(files)
    return {
        split: [path for path in files if (named[path] or TRAIN) == split]
        for split in (TRAIN, VALIDATION, TEST)
    }


def _split_of(path: Path) -> str | None:
    for name in path.parts:
        if found := _NAMED.search(name.lower()):
            return _NAMES[found[1]]
    return None
