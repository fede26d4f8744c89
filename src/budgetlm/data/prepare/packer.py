"""Tokenising parts on all cores, and packing them as `[CLS] text [SEP]`."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data.tokenizer import special_ids, without_opening_space

BATCH_CHARS = 1 << 20
_BATCH_PIECES = 8192


class Piece(NamedTuple):
    """A part on its way into a split."""

    text: str
    split: str
    first: bool


def tokenized(
    pieces: Iterable[Piece], tokenizer: Tokenizer
) -> Iterator[list[tuple[Piece, list[int]]]]:
    """Batches of pieces with their ids, in order.

    The tokenizer spreads a batch over the cores and releases the interpreter meanwhile, so with
    a second batch queued it never waits for reading or writing.
    """
    # A script without spaces must not gain one wherever it was cut into parts.
    opening = ""
    if plain := without_opening_space(tokenizer):
        tokenizer, opening = plain, " "
    queued: deque[tuple[list[Piece], Future[Any]]] = deque()

    def oldest() -> list[tuple[Piece, list[int]]]:
        batch, encodings = queued.popleft()
        return [(piece, found.ids) for piece, found in zip(batch, encodings.result(), strict=True)]

    with ThreadPoolExecutor(2) as pool:
        for batch in _batches(pieces):
            texts = [opening + piece.text if piece.first else piece.text for piece in batch]
            job = pool.submit(tokenizer.encode_batch_fast, texts, add_special_tokens=False)
            queued.append((batch, job))
            if len(queued) > 1:
                yield oldest()
        while queued:
            yield oldest()


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, chars = [], 0
    for piece in pieces:
        batch.append(piece)
        chars += len(piece.text)
        if chars >= BATCH_CHARS or len(batch) >= _BATCH_PIECES:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


class Packer:
    """Puts the marks around documents. One that moves between splits is closed and reopened."""

    def __init__(self, tokenizer: Tokenizer, open_in: str | None = None) -> None:
        self.open_in = open_in
        """The split whose last document still lacks its `[SEP]`."""
        self._marks = special_ids(tokenizer)
        self._waiting: dict[str, list[int]] = {}

    def add(self, piece: Piece, ids: list[int]) -> None:
        if piece.first or piece.split != self.open_in:
            self.close()
            self.open_in = piece.split
            self._waiting.setdefault(piece.split, []).append(self._marks.cls)
        self._waiting.setdefault(piece.split, []).extend(ids)

    def close(self) -> None:
        if self.open_in is not None:
            self._waiting.setdefault(self.open_in, []).append(self._marks.sep)
        self.open_in = None

    def take(self) -> dict[str, np.ndarray]:
        """Each split's ids since the last call."""
        waiting, self._waiting = self._waiting, {}
        return {split: np.fromiter(ids, np.int64, len(ids)) for split, ids in waiting.items()}
