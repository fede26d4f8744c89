"""Cut documents into chunks, so that text of any length streams in constant memory."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from budgetlm.data.wording import wording

CHUNK_CHARS = 2048
_COMPARED_BYTES = 1200
"""Spacing moves the end of a chunk, so only this much of its wording is compared."""


class Chunk(NamedTuple):
    """A piece of a document, of at most `CHUNK_CHARS` characters."""

    text: str
    first: bool
    """Whether it opens its document."""
    document: int
    """The `content_key` of the document's first chunk, which all copies of it share."""
    opening: str = ""
    """The text of that chunk."""


def content_key(data: bytes) -> int:
    """Return a number below 2**64 that depends on the content alone, and is as good as random."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")


def wording_key(text: str) -> int:
    """Return a key that a chunk shares with its copies in another case or with other spacing."""
    return content_key(wording(text)[:_COMPARED_BYTES])


def cell_text(cell: str) -> str:
    """Normalise a table's cell as if it had been read from a text file."""
    if "\r" in cell:
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return cell.removeprefix("\ufeff")


def chunked(blocks: Iterable[str]) -> Iterator[Chunk]:
    """Turn one document, read in blocks of any size, into its chunks."""
    document, opening = 0, ""
    for text in cut(blocks):
        if first := not opening:
            document, opening = content_key(text.encode()), text
        yield Chunk(text, first, document, opening)


def cut(blocks: Iterable[str]) -> Iterator[str]:
    """Yield chunks that add up to the stripped text, wherever the blocks happen to end.

    A cut falls just before a space, where a tokenizer starts a new word anyway. Scripts without
    spaces are cut before a line break or, failing that, anywhere.
    """
    text = ""
    for block in blocks:
        text = text + block if text else block.lstrip()
        if block.isspace():
            continue
        start, end = 0, len(text.rstrip())
        while end - start > CHUNK_CHARS:
            low, high = start + CHUNK_CHARS // 2, start + CHUNK_CHARS
            stop = text.rfind(" ", low, high)
            if stop < 0:
                stop = text.rfind("\n", low, high)
            if stop < 0:
                stop = high
            yield text[start:stop]
            start = stop
        text = text[start:]
    if text := text.rstrip():
        yield text
