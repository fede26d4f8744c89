"""The file from which an interrupted preparation resumes."""

from pydantic import Field

from budgetlm.data.manifest import HeldOut
from budgetlm.data.prepare.mix import Place
from budgetlm.spec import Stored

STATE_FILE = "progress.json"


class PrepareState(Stored):
    """What the survey decided, and how far tokenising has come. Its keys say "parts" for chunks."""

    held_out: HeldOut
    held_out_keys: list[int]
    held_out_wordings: list[int] = Field(default_factory=list)
    documents: int
    chars: int
    skipped: int
    skipped_examples: list[str]
    warnings: list[str] = Field(default_factory=list)
    vocab_size_asked: int | None
    tokens: dict[str, int]
    """For each split, the number of ids that are safely on disk."""
    checksums: dict[str, int] | None = None
    """For each split, the CRC-32 of those ids. None in work that was begun without them."""
    source_tokens: list[int] | None = None
    """The training tokens from each source. None in work that was begun without counting them."""
    parts_done: int = 0
    place: Place | None = None
    """Where the training text goes on. Without it, the first `parts_done` are passed over."""
    parts_filtered: int = 0
    open_in: str | None = None
    """The split whose last document still lacks its `[SEP]`."""
    tokenized: bool = False
