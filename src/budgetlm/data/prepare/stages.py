"""Optional stages between reading and packing. All are off by default."""

import hashlib
import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from budgetlm.data.readers.chunks import Chunk
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import LocalText
from budgetlm.errors import UserError

MAX_WEIGHT = 100
MIN_SORTED_LENGTH = 8


@dataclass(frozen=True)
class Stages:
    """The options of the optional stages. Their order is part of a request's key."""

    deduplicate: bool = False
    max_tokens_per_char: float | None = None
    weights: tuple[float, ...] = ()
    sort_rows: int | None = None

    def check(self, sources: int) -> None:
        limit = self.max_tokens_per_char
        if limit is not None and not 0 < limit < math.inf:
            raise UserError("--max-tokens-per-char must be above 0. English prose is near 0.25.")
        if self.sort_rows is not None and self.sort_rows < MIN_SORTED_LENGTH:
            raise UserError(f"--sort-rows is a sequence length of at least {MIN_SORTED_LENGTH}.")
        if self.weights and len(self.weights) != sources:
            raise UserError(
                f"Give one --weight for each source: {len(self.weights)} given for {sources}."
            )
        if not all(0 < weight <= MAX_WEIGHT for weight in self.weights):
            raise UserError(f"Each --weight must be above 0 and at most {MAX_WEIGHT}.")

    def too_dense(self, text: str, tokens: int) -> bool:
        """Apply Cramming's filter (arXiv:2212.14034): markup and tables tokenise badly."""
        limit = self.max_tokens_per_char
        return limit is not None and tokens > limit * len(text)


class SourceMix:
    """Reads the chunks of several sources in turn, after deduplication and weighting."""

    def __init__(self, texts: Sequence[LocalText], stages: Stages) -> None:
        self._texts = texts
        self._weights = stages.weights or (1.0,) * len(texts)
        self._repeats = _repeats(texts) if stages.deduplicate else None
        self.duplicates = sum(int(marks.sum()) for marks in self._repeats or [])

    def chunks(self, skipped: Skipped) -> Iterator[Chunk]:
        for source, (text, weight) in enumerate(zip(self._texts, self._weights, strict=True)):
            for turn in range(math.ceil(weight)):
                for number, document in enumerate(text.documents(Skipped() if turn else skipped)):
                    if self._repeats is not None and self._repeats[source][number]:
                        continue
                    if weight - turn >= 1:
                        yield from document
                    else:
                        yield from _share(document, weight - turn)


def _share(document: Iterator[Chunk], share: float) -> Iterator[Chunk]:
    """Yield the document with probability `share`, as decided by its content."""
    first = next(document)
    # The key's low bits, because its high ones decide what is held out.
    if first.document % 2**24 < share * 2**24:
        yield from chain([first], document)


def _repeats(texts: Sequence[LocalText]) -> list[np.ndarray]:
    """Mark each source's documents that have occurred before, keeping 8 bytes for each."""
    hashes, ends = array("Q"), []
    for text in texts:
        for document in text.documents(Skipped()):
            digest = hashlib.sha256()
            for chunk in document:
                digest.update(chunk.text.encode())
            hashes.frombytes(digest.digest()[:8])
        ends.append(len(hashes))
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(np.asarray(hashes), return_index=True)[1]] = False
    return np.split(repeated, ends[:-1])
