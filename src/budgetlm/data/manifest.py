"""The stored form of a prepared corpus. `manifest.json` is written last and marks it finished."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from budgetlm.io.files import read_stored
from budgetlm.spec import Count, Spec, Stored, unstored

MANIFEST = "manifest.json"
COUNTS = "counts.bin"
ORDER = "order.bin"
SPLITS = TRAIN, VALIDATION = "train", "validation"
HeldOut = Literal["documents", "parts", "given"]


class Shard(Spec):
    """One file of a split's token ids."""

    file: Annotated[str, Field(pattern=r"^(train|validation)-\d+\.bin$")]
    """The file's name in the corpus's folder."""
    tokens: Count
    """The number of ids in the file."""
    sha256: str
    """The hash of the file."""


class SortedOrder(Spec):
    """Describes `order.bin`, the order in which a sorted corpus is read."""

    length: Count
    """The length in tokens of the sequences that were sorted."""
    sha256: str
    """The hash of `order.bin`."""


class Manifest(Stored):
    """Describes a prepared corpus. It is stored as `manifest.json`."""

    fingerprint: str
    """A hash of the tokenizer, the tokens of both splits and, if sorted, the sequences' order."""
    hub_sources: list[str] = Field(default_factory=list)
    """The Hub data sets that the text came from, each at its commit."""
    documents: int
    """The number of documents in both splits."""
    tokens: int
    """The number of tokens in both splits."""
    train_tokens: int
    """The number of tokens in the training split."""
    source_tokens: Annotated[list[int] | None, unstored(None)] = None
    """How many of those each source gave, in the order named. Older corpora lack the key."""
    validation_tokens: int
    """The number of tokens in the validation split."""
    skipped: int
    """The number of files and table rows that could not be used."""
    skipped_examples: list[str]
    """The first few that were skipped, each with its place and the reason."""
    dropped: dict[str, int]
    """What was left out of training: `duplicate_documents`, `filtered_parts` in chunks and, if
    there are any, `shared_documents`, which are copies of validation ones."""
    warnings: Annotated[list[str], unstored([])] = Field(default_factory=list)
    """Rows that may have been lost, and validation text that is also trained on."""
    vocab_size: Count
    """The number of token ids."""
    vocab_size_asked: int | None
    """The size asked for, which a small text may not fill. None for a named tokenizer."""
    held_out: HeldOut
    """How the validation text was chosen: as whole `documents`, as `parts` of them, or `given`."""
    dtype: Literal["<u2", "<u4"]
    """The numpy type in which ids are stored."""
    train: Annotated[list[Shard], Field(min_length=1)]
    """The files of the training split, in order."""
    validation: Annotated[list[Shard], Field(min_length=1)]
    """The files of the validation split, in order."""
    sorted_rows: SortedOrder | None = None
    """The order that `--sort-rows` made, if it was given."""
    tokenizer_sha256: str
    """The hash of `tokenizer.json`."""
    counts_sha256: str
    """The hash of `counts.bin`, which holds each id's count in the training split."""
    request: str
    """A hash of the sources' bytes and the options, by which a repeated request is recognised."""


def read_manifest(folder: Path) -> Manifest:
    fix = "Restore it from a copy, or delete the folder and prepare it again."
    return read_stored(folder / MANIFEST, Manifest, fix)


def is_prepared(folder: Path) -> bool:
    """Say whether a folder holds a prepared corpus. Other tools write a `manifest.json` too."""
    if not (folder / MANIFEST).is_file():
        return False
    return (folder / COUNTS).exists() or any(folder.glob(f"{TRAIN}-*.bin"))
