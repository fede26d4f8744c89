"""How far a preparation has come: the note that it resumes from, and lines for the user."""

import logging
import time
from collections.abc import Iterable, Iterator

from budgetlm.data.manifest import HeldOut
from budgetlm.data.readers.chunks import Chunk
from budgetlm.spec import Stored

log = logging.getLogger(__name__)

PROGRESS = "progress.json"
REPORT_EVERY_S = 15.0


class PrepareState(Stored):
    held_out: HeldOut
    held_out_keys: list[int]
    documents: int
    chars: int
    skipped: int
    skipped_examples: list[str]
    vocab_size_asked: int | None
    tokens: dict[str, int]
    """The ids of each split that are safely on disk."""
    parts_done: int = 0
    parts_filtered: int = 0
    open_in: str | None = None
    tokenized: bool = False


class Reporter:
    """Says now and then how far a long stage has got."""

    def __init__(self, doing: str, total_chars: float | None = None) -> None:
        self._doing, self._total_chars = doing, total_chars
        self._due = time.monotonic() + REPORT_EVERY_S

    def reached(self, chars: int) -> None:
        if time.monotonic() > self._due:
            share = f" ({min(1, chars / self._total_chars):.0%})" if self._total_chars else ""
            log.info("%s: %s million characters%s", self._doing, f"{chars / 1e6:,.0f}", share)
            self._due = time.monotonic() + REPORT_EVERY_S

    def following(self, parts: Iterable[Chunk]) -> Iterator[Chunk]:
        chars = 0
        for part in parts:
            chars += len(part.text)
            self.reached(chars)
            yield part
