"""Tokenise chunks on all cores, and pack them as `[CLS] text [SEP]`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data.prepare.words import CALL_BYTES, WordCache
from budgetlm.data.tokenizer import special_ids, splits_at_words, without_opening_space
from budgetlm.runtime.limits import usable_cores

BATCH_CHARS = 1 << 22
_BATCH_CHUNKS = 32768
MAX_THREADS = 4  # each has a batch in memory, and the tokenizer starts threads of its own
_Encode = Callable[[Sequence[str]], list[np.ndarray]]


class AssignedChunk(NamedTuple):
    """A chunk's text, the split that it goes to, and whether it opens its document."""

    text: str
    split: str
    first: bool
    source: int = 0
    """The number of the source that it came from."""


def tokenized(
    batches: Iterable[list[AssignedChunk]], tokenizer: Tokenizer
) -> Iterator[list[tuple[AssignedChunk, np.ndarray]]]:
    """Yield batches of chunks with their ids, in order.

    The tokenizer spreads a batch over the cores and releases the interpreter meanwhile, so with
    further batches queued it never waits for reading or writing.
    """
    # A script without spaces must not gain one wherever it was cut into chunks.
    opening = ""
    if plain := without_opening_space(tokenizer):
        tokenizer, opening = plain, " "
    threads = min(max(2, usable_cores()), MAX_THREADS)
    queued: deque[tuple[list[AssignedChunk], Future[list[np.ndarray]]]] = deque()

    def oldest() -> list[tuple[AssignedChunk, np.ndarray]]:
        batch, ids = queued.popleft()
        return list(zip(batch, ids.result(), strict=True))

    with ThreadPoolExecutor(threads) as pool, _encoder(tokenizer) as encode:
        for batch in batches:
            texts = [opening + chunk.text if chunk.first else chunk.text for chunk in batch]
            queued.append((batch, pool.submit(encode, texts)))
            if len(queued) >= threads:
                yield oldest()
        while queued:
            yield oldest()


@contextmanager
def _encoder(tokenizer: Tokenizer) -> Iterator[_Encode]:
    """Yield the way to encode texts. Afterwards, calls that are still at work soon give up."""
    ended = Event()
    encode: _Encode
    if splits_at_words(tokenizer):
        encode = WordCache(tokenizer, ended).encode
    else:
        encode = partial(_encode_whole, tokenizer, ended)
    try:
        yield encode
    finally:
        ended.set()


def _encode_whole(tokenizer: Tokenizer, ended: Event, texts: Sequence[str]) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    step = max(1, len(texts) * CALL_BYTES // sum(map(len, texts)))
    for first in range(0, len(texts), step):
        if ended.is_set():
            raise CancelledError
        some = texts[first : first + step]
        encodings = tokenizer.encode_batch_fast(some, add_special_tokens=False)
        found += [np.array(encoding.ids, np.uint32) for encoding in encodings]
    return found


def batched(chunks: Iterable[AssignedChunk]) -> Iterator[list[AssignedChunk]]:
    """Group chunks for `tokenized`. A batch is yielded before the next chunk is taken."""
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
        marks = special_ids(tokenizer)
        self._cls, self._sep = np.array([[marks.cls], [marks.sep]], np.uint32)
        self._waiting: dict[str, list[np.ndarray]] = {}

    def add(self, chunk: AssignedChunk, ids: np.ndarray) -> int:
        """Add a chunk, and return how many ids that takes, with the marks of a new document."""
        if opens := chunk.first or chunk.split != self.open_in:
            self.close()
            self.open_in = chunk.split
            self._waiting.setdefault(chunk.split, []).append(self._cls)
        self._waiting.setdefault(chunk.split, []).append(ids)
        return len(ids) + 2 * opens

    def close(self) -> None:
        if self.open_in is not None:
            self._waiting.setdefault(self.open_in, []).append(self._sep)
        self.open_in = None

    def take(self) -> dict[str, np.ndarray]:
        """Return each split's ids since the last call."""
        waiting, self._waiting = self._waiting, {}
        return {split: np.concatenate(ids, dtype=np.int64) for split, ids in waiting.items()}
