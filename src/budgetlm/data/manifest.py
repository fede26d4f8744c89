"""The stored form of a prepared corpus. `manifest.json` is written last and marks it finished."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from budgetlm.spec import Count, Spec, Stored

MANIFEST = "manifest.json"
COUNTS = "counts.bin"
ORDER = "order.bin"
SPLITS = TRAIN, VALIDATION = "train", "validation"
HeldOut = Literal["documents", "parts", "given"]


class Shard(Spec):
    file: Annotated[str, Field(pattern=r"^(train|validation)-\d+\.bin$")]
    tokens: Count
    sha256: str


class SortedOrder(Spec):
    length: Count
    sha256: str
    """Of `order.bin`."""


class Manifest(Stored):
    fingerprint: str
    """A hash of the tokenizer and the tokens of both splits, and the rows' order if sorted."""
    hub_sources: list[str] = Field(default_factory=list)
    """The data sets that it came from, each at its commit."""
    documents: int
    tokens: int
    train_tokens: int
    validation_tokens: int
    skipped: int
    """Files and rows that could not be used."""
    skipped_examples: list[str]
    dropped: dict[str, int]
    """What the optional stages removed on purpose."""
    vocab_size: Count
    vocab_size_asked: int | None
    """None for a named tokenizer. A small text may fill fewer ids than were asked for."""
    held_out: HeldOut
    dtype: Literal["<u2", "<u4"]
    train: Annotated[list[Shard], Field(min_length=1)]
    validation: Annotated[list[Shard], Field(min_length=1)]
    sorted_rows: SortedOrder | None = None
    tokenizer_sha256: str
    counts_sha256: str
    request: str
    """A hash of the sources' bytes and the options, by which a repeated request is recognised."""


def is_prepared(folder: Path) -> bool:
    """Whether the folder looks like ours. Other tools write a `manifest.json` too."""
    if not (folder / MANIFEST).is_file():
        return False
    return (folder / COUNTS).exists() or any(folder.glob(f"{TRAIN}-*.bin"))
