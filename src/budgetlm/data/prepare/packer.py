"""Tokenise chunks on all cores, and pack them as `[CLS] text [SEP]`."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data.tokenizer import special_ids, without_opening_space

BATCH_CHARS = 1 << 20
_BATCH_CHUNKS = 8192


class AssignedChunk(NamedTuple):
    """A chunk's text, the split that it goes to, and whether it opens its document."""

    text: str
    split: str
    first: bool


def tokenized(
    chunks: Iterable[AssignedChunk], tokenizer: Tokenizer
) -> Iterator[list[tuple[AssignedChunk, list[int]]]]:
    """Yield batches of chunks with their ids, in order.

    The tokenizer spreads a batch over the cores and releases the interpreter meanwhile, so with
    a second batch queued it never waits for reading or writing.
    """
    # A script without spaces must not gain one wherever it was cut into chunks.
    opening = ""
    if plain := without_opening_space(tokenizer):
        tokenizer, opening = plain, " "
    queued: deque[tuple[list[AssignedChunk], Future[Any]]] = deque()

    def oldest() -> list[tuple[AssignedChunk, list[int]]]:
        batch, encodings = queued.popleft()
        return [(chunk, found.ids) for chunk, found in zip(batch, encodings.result(), strict=True)]

    with ThreadPoolExecutor(2) as pool:
        for batch in _batches(chunks):
            texts = [opening + chunk.text if chunk.first else chunk.text for chunk in batch]
            future = pool.submit(tokenizer.encode_batch_fast, texts, add_special_tokens=False)
            queued.append((batch, future))
            if len(queued) > 1:
                yield oldest()
        while queued:
            yield oldest()


def _batches(chunks: Iterable[AssignedChunk]) -> Iterator[list[AssignedChunk]]:
    batch, chars = [], 0
    for chunk in chunks:
        batch.append(chunk)
        chars += len(chunk.text)
        if chars >= BATCH_CHARS or len(batch) >= _BATCH_CHUNKS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


class Packer:
    """Puts `[CLS]` and `[SEP]` around documents, and again wherever one moves between splits."""

    def __init__(self, tokenizer: Tokenizer, open_in: str | None = None) -> None:
        self.open_in = open_in
        """The split whose last document still lacks its `[SEP]`."""
        self._marks = special_ids(tokenizer)
        self._waiting: dict[str, list[int]] = {}

    def add(self, chunk: AssignedChunk, ids: list[int]) -> None:
        if chunk.first or chunk.split != self.open_in:
            self.close()
            self.open_in = chunk.split
            self._waiting.setdefault(chunk.split, []).append(self._marks.cls)
        self._waiting.setdefault(chunk.split, []).extend(ids)

    def close(self) -> None:
        if self.open_in is not None:
            self._waiting.setdefault(self.open_in, []).append(self._marks.sep)
        self.open_in = None

    def take(self) -> dict[str, np.ndarray]:
        """Return each split's ids since the last call."""
        waiting, self._waiting = self._waiting, {}
        return {split: np.fromiter(ids, np.int64, len(ids)) for split, ids in waiting.items()}
