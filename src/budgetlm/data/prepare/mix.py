"""Read several sources as one stream of chunks, from its start or from a saved place."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from budgetlm.data.prepare.request import Source
from budgetlm.data.readers.bookmark import Bookmark
from budgetlm.data.readers.chunks import Chunk
from budgetlm.data.readers.skipped import Skipped


@dataclass
class Place:
    """Points at the last chunk that was taken from a mix, which moves it on as it is read."""

    source: int = 0
    turn: int = 0
    """How often the source has been read to its end. A weight above 1 takes several turns."""
    bookmark: Bookmark = field(default_factory=Bookmark)
    chars: int = 0
    """The characters that the mix has given."""


class SourceMix:
    """Reads the chunks of several sources in turn, after deduplication and weighting.

    `repeats` marks, for each source, the documents to leave out.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float] = (),
        repeats: Sequence[np.ndarray] = (),
    ) -> None:
        self._sources, self._repeats = sources, repeats
        self._weights = weights or (1.0,) * len(sources)

    def chunks(self, skipped: Skipped, at: Place | None = None) -> Generator[Chunk, None, None]:
        """Yield the chunks after `at`. Close it if it is left unfinished: it may hold a lock."""
        at = at or Place()
        while at.source < len(self._sources):
            source, weight = self._sources[at.source], self._weights[at.source]
            repeats = self._repeats[at.source] if self._repeats else None
            share = weight - at.turn
            with closing(source.documents(Skipped() if at.turn else skipped, at.bookmark)) as found:
                for document in found:
                    if repeats is None or not repeats[at.bookmark.documents - 1]:
                        for chunk in document if share >= 1 else _share(document, share):
                            at.chars += len(chunk.text)
                            yield chunk
            at.turn, at.bookmark = at.turn + 1, Bookmark()
            if at.turn == math.ceil(weight):
                at.source, at.turn = at.source + 1, 0


def _share(document: Iterator[Chunk], share: float) -> Iterator[Chunk]:
    """Yield the document with probability `share`, as decided by its content."""
    first = next(document)
    # The key's low bits, because its high ones decide what is held out.
    if first.document % 2**24 < share * 2**24:
        yield from chain([first], document)
