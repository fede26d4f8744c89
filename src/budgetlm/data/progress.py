"""Progress lines for the long stages of downloading and preparing text."""

import logging
import time
from collections.abc import Iterable, Iterator

from budgetlm.data.readers.chunks import Chunk

log = logging.getLogger(__name__)

REPORT_EVERY_S = 15.0


class Reporter:
    """Logs now and then how many characters a long stage has got through."""

    def __init__(self, doing: str, total_chars: float | None = None) -> None:
        self._doing, self._total_chars = doing, total_chars
        self._due = time.monotonic() + REPORT_EVERY_S

    def reached(self, chars: int) -> None:
        if time.monotonic() > self._due:
            share = f" ({min(1, chars / self._total_chars):.0%})" if self._total_chars else ""
            log.info("%s: %s million characters%s", self._doing, f"{chars / 1e6:,.0f}", share)
            self._due = time.monotonic() + REPORT_EVERY_S

    def following(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Pass chunks through, and report on their characters."""
        chars = 0
        for chunk in chunks:
            chars += len(chunk.text)
            self.reached(chars)
            yield chunk
