"""Cutting a document into parts, so that text of any length streams in level memory."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PART_CHARS = 2048


class Chunk(NamedTuple):
    text: str
    first: bool
    """Whether it opens its document."""
    document: int
    """The `content_key` of the document's first part, which all copies of it share."""


def content_key(data: bytes) -> int:
    """A number below 2**64 that depends on the content alone, and is as good as random."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")


def cell_text(cell: str) -> str:
    """A table's cell as it would be read from a text file."""
    if "\r" in cell:
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return cell.removeprefix("\ufeff")


def parts(chunks: Iterable[str]) -> Iterator[Chunk]:
    document = None
    for text in cut(chunks):
        if first := document is None:
            document = content_key(text.encode())
        assert document is not None
        yield Chunk(text, first, document)


def cut(chunks: Iterable[str]) -> Iterator[str]:
    """Pieces that add up to the stripped text, wherever the chunks happen to end.

    A cut falls just before a space, where a tokenizer starts a new word anyway. Scripts without
    spaces are cut before a line break or, failing that, anywhere.
    """
    text = ""
    for chunk in chunks:
        text = text + chunk if text else chunk.lstrip()
        if chunk.isspace():
            continue
        start, end = 0, len(text.rstrip())
        while end - start > PART_CHARS:
            low, high = start + PART_CHARS // 2, start + PART_CHARS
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
