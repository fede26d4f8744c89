"""The file from which an interrupted preparation resumes."""

from budgetlm.data.manifest import HeldOut
from budgetlm.data.prepare.mix import Place
from budgetlm.spec import Stored

STATE_FILE = "progress.json"


class PrepareState(Stored):
    """What the survey decided, and how far tokenising has come. Its keys say "parts" for chunks."""

    held_out: HeldOut
    held_out_keys: list[int]
    documents: int
    chars: int
    skipped: int
    skipped_examples: list[str]
    vocab_size_asked: int | None
    tokens: dict[str, int]
    """For each split, the number of ids that are safely on disk."""
    source_tokens: list[int] | None = None
    """The training tokens from each source. None in work that was begun without counting them."""
    parts_done: int = 0
    place: Place | None = None
    """Where the training text goes on. Without it, the first `parts_done` are passed over."""
    parts_filtered: int = 0
    open_in: str | None = None
    """The split whose last document still lacks its `[SEP]`."""
    tokenized: bool = False
