"""The pass that finds repeated documents, and copies of validation ones. It keeps 8 bytes each."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from budgetlm.data.prepare.request import Source
from budgetlm.data.progress import Interval, Reporter
from budgetlm.data.readers.bookmark import Bookmark
from budgetlm.data.readers.chunks import Chunk
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.wording import wording
from budgetlm.errors import Damaged
from budgetlm.io.files import read_stored, write_stored
from budgetlm.io.folders import refuse_moved
from budgetlm.spec import Stored

_HASHES, _NOTE = "documents.bin", "documents.json"
_HASH_BYTES = 8
_SHARED = b"\xff" * _HASH_BYTES
"""What is stored in place of a hash for a copy of a validation document."""
SHARED_DOCUMENTS = "shared_documents"


class _Hashed(Stored):
    """The documents whose hashes are safely on disk."""

    counts: list[int]
    """The number in each source that has been read to its end."""
    bookmark: Bookmark


class Repeats(NamedTuple):
    """The training documents to leave out."""

    marks: list[np.ndarray]
    """For each source, whether each of its documents is left out."""
    dropped: dict[str, int]
    """Their number for each cause, under its key in the manifest."""


def find_repeats(
    sources: Sequence[Source],
    validation: Sequence[Source],
    deduplicate: bool,
    work: Path,
    save_every_s: float,
) -> Repeats:
    """Mark copies of validation documents and, if asked, any document that has occurred before.

    It goes on from what `work` holds.
    """
    if not (validation or deduplicate):
        return Repeats([], {"duplicate_documents": 0})
    held_out = {
        _hashes(document, True)[1] for each in validation for document in each.documents(Skipped())
    }
    counts, at = list[int](), Bookmark()
    if (work / _NOTE).exists():
        saved = read_stored(work / _NOTE, _Hashed)
        counts, at = list(saved.counts), saved.bookmark
        size = (sum(counts) + at.documents) * _HASH_BYTES
        if not (work / _HASHES).exists() or (work / _HASHES).stat().st_size < size:
            raise Damaged(f"{work / _HASHES} has been cut short.")
    pending, interval = bytearray(), Interval(save_every_s)

    def save() -> None:
        refuse_moved(work)
        with (work / _HASHES).open("ab") as file:
            file.truncate((sum(counts) + at.documents) * _HASH_BYTES - len(pending))
            file.write(pending)
            file.flush()
            os.fsync(file.fileno())
        pending.clear()
        write_stored(work / _NOTE, _Hashed(counts=counts, bookmark=at))

    for source in sources[len(counts) :]:
        say = Reporter("Finding duplicates")
        with closing(source.documents(Skipped(), at)) as documents:
            for document in documents:
                exact, worded = _hashes(document, bool(held_out))
                pending += _SHARED if worded in held_out else exact
                say.reached(at.chars)
                if interval.is_up():
                    save()
        counts.append(at.documents)
        at = Bookmark()
    save()
    hashes = np.fromfile(work / _HASHES, "<u8")
    shared, repeated = hashes == int.from_bytes(_SHARED), np.full(len(hashes), deduplicate)
    if deduplicate:
        repeated[np.unique(hashes, return_index=True)[1]] = False
    dropped = {"duplicate_documents": int((repeated & ~shared).sum())}
    dropped |= {SHARED_DOCUMENTS: int(shared.sum())} if shared.any() else {}
    return Repeats(np.split(repeated | shared, np.cumsum(counts)[:-1]), dropped)


def _hashes(document: Iterator[Chunk], with_wording: bool) -> tuple[bytes, bytes]:
    """Hash a document as it is, and its wording."""
    exact, worded = hashlib.sha256(), hashlib.sha256()
    for chunk in document:
        exact.update(chunk.text.encode())
        if with_wording:
            worded.update(wording(chunk.text))
    return exact.digest()[:_HASH_BYTES], worded.digest()[:_HASH_BYTES]
