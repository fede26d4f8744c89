"""One pass over the text that chooses what to hold out and what the tokenizer learns from.

Both choices take the chunks with the lowest content keys. That is a uniform sample of the whole
text, in bounded memory, which does not depend on the order of the files.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from budgetlm.data.manifest import HeldOut
from budgetlm.data.readers.chunks import Chunk, content_key, wording_key

HELD_OUT_SHARE = 0.02
HELD_OUT_STEADY_BYTES = 80_000  # about 3,000 masked tokens
HELD_OUT_MAX_BYTES = 1_000_000  # about 250,000 tokens
MIN_DOCUMENTS = 20
SAMPLE_BYTES = 32_000_000
_CANDIDATE_DOCUMENTS = 50_000
_ENTRY_BYTES = 200  # what Python spends on a sampled chunk beyond its text


@dataclass(slots=True)
class _Sampled:
    data: bytes
    document: int
    size: int
    """The bytes of all its copies together."""


class Survey:
    """Counts a text's documents, characters and bytes, and keeps a sample of its chunks."""

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self.documents = self.chars = self.bytes = 0
        self._sizes: dict[int, int] = {}
        self._wordings: dict[int, int] = {}
        self._sample: dict[int, _Sampled] = {}
        self._document_limit = self._chunk_limit = 2**64
        self._sample_bytes = 0
        self.read(chunks)

    def read(self, chunks: Iterable[Chunk]) -> None:
        """Take in the rest of the text."""
        for chunk in chunks:
            self._add(chunk)
        self._trim_sample()
        self._trim_documents()

    def to_arrays(self) -> dict[str, Any]:
        """Return all that it knows. That may be asked between any two chunks."""
        sample = [(key, s.document, s.size, len(s.data)) for key, s in self._sample.items()]
        limits = self._document_limit - 1, self._chunk_limit - 1  # 2**64 itself does not fit
        return {
            "totals": np.array([self.documents, self.chars, self.bytes, *limits], np.uint64),
            "sizes": np.array(list(self._sizes.items()), np.uint64),
            "wordings": np.array(list(self._wordings.items()), np.uint64),
            "sample": np.array(sample, np.uint64),
            "text": np.frombuffer(b"".join(s.data for s in self._sample.values()), np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Survey":
        self = cls()
        self.documents, self.chars, self.bytes, *limits = arrays["totals"].tolist()
        self._document_limit, self._chunk_limit = (limit + 1 for limit in limits)
        self._sizes = dict(arrays["sizes"].tolist())
        self._wordings = dict(arrays["wordings"].tolist())
        text = io.BytesIO(arrays["text"].data)
        for key, document, size, length in arrays["sample"].tolist():
            self._sample[key] = _Sampled(text.read(length), document, size)
            self._sample_bytes += length + _ENTRY_BYTES
        return self

    def _add(self, chunk: Chunk) -> None:
        data = chunk.text.encode()
        self.documents += chunk.first
        self.chars += len(chunk.text)
        self.bytes += len(data)
        if chunk.document < self._document_limit:
            if chunk.document not in self._wordings:
                self._wordings[chunk.document] = wording_key(chunk.opening)
            self._sizes[chunk.document] = self._sizes.get(chunk.document, 0) + len(data)
            if len(self._sizes) > 2 * _CANDIDATE_DOCUMENTS:
                self._trim_documents()
        key = chunk.document if chunk.first else content_key(data)
        if key in self._sample:
            self._sample[key].size += len(data)
        elif key < self._chunk_limit:
            self._sample[key] = _Sampled(data, chunk.document, len(data))
            self._sample_bytes += len(data) + _ENTRY_BYTES
            if self._sample_bytes > 1.2 * SAMPLE_BYTES:
                self._trim_sample()

    def _trim_documents(self) -> None:
        for key in sorted(self._sizes, reverse=True)[:-_CANDIDATE_DOCUMENTS]:
            del self._sizes[key], self._wordings[key]
            self._document_limit = key

    def _trim_sample(self) -> None:
        for key in sorted(self._sample, reverse=True):
            if self._sample_bytes <= SAMPLE_BYTES:
                break
            self._sample_bytes -= len(self._sample.pop(key).data) + _ENTRY_BYTES
            self._chunk_limit = key

    def hold_out(self, with_copies: bool = True) -> tuple[HeldOut, set[int]]:
        """Choose the keys to hold out: of documents or, if those are few or large, of chunks.

        With `with_copies`, those that have one wording are taken or left together.
        """
        size = self.bytes
        # A small text gives up a tenth, and a tiny one up to a quarter, for a steadier loss.
        least = max(min(HELD_OUT_STEADY_BYTES, size / 10), min(6_000, size / 4))
        target = min(max(HELD_OUT_SHARE * size, least), HELD_OUT_MAX_BYTES)
        groups = _grouped(self._sizes, self._wordings.__getitem__ if with_copies else int)
        if len(groups) >= MIN_DOCUMENTS:
            keys, taken = _lowest(groups, target)
            if taken >= target / 2 or len(keys) >= _CANDIDATE_DOCUMENTS / 2:
                return "documents", keys
        sizes = {key: sampled.size for key, sampled in self._sample.items()}
        groups = _grouped(sizes, self._chunk_wording if with_copies else int)
        keys, _ = _lowest(groups, target)
        if not keys and len(groups) > 1:
            keys = set(min(groups, key=lambda group: (groups[group], group)))
        return "parts", keys

    def wordings(self, by: HeldOut, keys: set[int]) -> set[int]:
        """Return the `wording_key` of each held-out document or chunk."""
        return set(map(self._chunk_wording if by == "parts" else self._wordings.__getitem__, keys))

    def _chunk_wording(self, key: int) -> int:
        return wording_key(self._sample[key].data.decode())

    def sampled(self, by: HeldOut, held_out: set[int]) -> tuple[list[bytes], list[bytes]]:
        """Return the sampled chunks that are trained on, and those that are held out."""
        sides: tuple[list[bytes], list[bytes]] = [], []
        for key, each in self._sample.items():
            sides[(each.document if by == "documents" else key) in held_out].append(each.data)
        return sides

    def sample(self, by: HeldOut, held_out: set[int]) -> Iterator[str]:
        """Yield the tokenizer's text, with nothing that is held out, and free it on the way."""
        while self._sample:
            key, sampled = self._sample.popitem()
            if (sampled.document if by == "documents" else key) not in held_out:
                yield sampled.data.decode()


def _grouped(sizes: dict[int, int], kin: Callable[[int], int]) -> dict[tuple[int, ...], int]:
    """Gather the keys for which `kin` is equal, lowest first, and add up their sizes."""
    groups = defaultdict(list)
    for key in sorted(sizes):
        groups[kin(key)].append(key)
    return {tuple(keys): sum(sizes[key] for key in keys) for keys in groups.values()}


def _lowest(sizes: dict[tuple[int, ...], int], target: float) -> tuple[set[int], int]:
    """Take keys from the lowest up until the target is met, but none that overshoots by far."""
    keys, taken = set[int](), 0
    for group in sorted(sizes):
        if taken >= target:
            break
        if taken + sizes[group] <= 1.25 * target:
            keys.update(group)
            taken += sizes[group]
    return keys, taken
