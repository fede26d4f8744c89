"""Write a split's stream of token ids as flat little-endian files, and read sequences back."""

import mmap
import os
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from budgetlm.errors import UserError
from budgetlm.io.folders import refuse_moved
from budgetlm.runtime.limits import free_memory_bytes

# A mapping holds a file open, and 20 billion tokens must stay under the usual limit of 256.
SHARD_TOKENS = 1 << 28
CACHED_SHARE = 0.5
"""A split is expected to stay in the page cache if it takes at most this share of free memory."""
_PREFETCH_THREADS = 4


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05d}.bin"


class ShardWriter:
    """Appends to a split that has `tokens` ids so far. Anything written past them is replaced."""

    def __init__(self, folder: Path, split: str, dtype: str, tokens: int, crc: int = 0) -> None:
        self.folder, self.split, self.dtype, self.tokens = folder, split, np.dtype(dtype), tokens
        self.crc = crc
        """The CRC-32 of the ids so far."""
        self._unsynced: set[Path] = set()

    def write(self, ids: np.ndarray) -> None:
        refuse_moved(self.folder)
        while len(ids):
            number, held = divmod(self.tokens, SHARD_TOKENS)
            piece, ids = ids[: SHARD_TOKENS - held], ids[SHARD_TOKENS - held :]
            path = self.folder / shard_name(self.split, number)
            with path.open("ab") as file:
                file.truncate(held * self.dtype.itemsize)
                file.write(data := piece.astype(self.dtype).tobytes())
            self.crc = zlib.crc32(data, self.crc)
            self._unsynced.add(path)
            self.tokens += len(piece)

    def is_whole(self) -> bool:
        """Read the ids so far back, and say whether they are those that were written."""
        crc = 0
        for number, first in enumerate(range(0, self.tokens, SHARD_TOKENS)):
            size = min(SHARD_TOKENS, self.tokens - first) * self.dtype.itemsize
            path = self.folder / shard_name(self.split, number)
            with suppress(FileNotFoundError), path.open("rb") as file:
                while block := file.read(min(size - file.tell(), 1 << 22)):
                    crc = zlib.crc32(block, crc)
        return crc == self.crc

    def sync(self) -> None:
        """Wait until everything written is on disk."""
        while self._unsynced:
            with self._unsynced.pop().open("r+b") as file:
                os.fsync(file.fileno())


class Tokens:
    """One split, memory-mapped. `len()` counts its tokens."""

    def __init__(self, paths: Sequence[Path], dtype: str, vocab_size: int) -> None:
        self._made_from = (list(paths), dtype, vocab_size)
        self._folder, self._vocab_size = paths[0].parent, vocab_size
        self._paths, self._dtype = list(paths), np.dtype(dtype)
        # The system reads far around a missing page. That soon loads a split that fits in memory,
        # but a larger one loses those pages again before they are used.
        size = sum(path.stat().st_size for path in paths)
        scattered = size > CACHED_SHARE * free_memory_bytes()
        self._shards = [np.frombuffer(_mapped(path, scattered), dtype) for path in paths]
        self._starts = np.cumsum([0, *map(len, self._shards)])

    def __reduce__(self) -> tuple[type["Tokens"], tuple[list[Path], str, int]]:
        return Tokens, self._made_from  # another process maps the files; it gets no copy

    def __len__(self) -> int:
        return int(self._starts[-1])

    def span(self, start: int, stop: int) -> np.ndarray:
        """Return tokens `[start, stop)` of the stream, in their stored type."""
        # The files are read, because the mappings may have been told not to read ahead.
        parts = [np.empty(0, self._dtype)]
        for path, shard, first in zip(self._paths, self._shards, self._starts, strict=False):
            low, high = max(0, start - int(first)), min(len(shard), stop - int(first))
            if low < high:
                offset = low * self._dtype.itemsize
                parts.append(np.fromfile(path, self._dtype, high - low, offset=offset))
        return np.concatenate(parts)

    def prefetch(self, indices: np.ndarray, length: int) -> list[Future[np.ndarray]]:
        """Begin to load these sequences' pages in other threads. Nobody need wait for them.

        Each task takes a token from every page. numpy releases the interpreter for all of that,
        which `madvise` would not, and it works on every system.
        """
        within = [*range(0, length, mmap.PAGESIZE // self._dtype.itemsize), length - 1]
        places = np.sort(np.add.outer(np.asarray(indices, np.int64) * length, within), axis=None)
        by_shard = np.split(places, np.searchsorted(places, self._starts[1:-1]))
        shares = -(-_PREFETCH_THREADS // len(self._shards))
        return [
            _prefetchers().submit(partial(shard.take, some))
            for shard, first, here in zip(self._shards, self._starts, by_shard, strict=False)
            if len(here)
            for some in np.array_split(here - first, shares)
        ]

    def sequences(self, indices: np.ndarray, length: int) -> np.ndarray:
        """Return int64 ids of shape (len(indices), length). Sequence i starts at i * length."""
        starts = np.asarray(indices, dtype=np.int64) * length
        if not len(starts):
            return np.empty((0, length), np.int64)
        if starts.min() < 0 or starts.max() + length > len(self):
            raise IndexError(f"the split has {len(self) // length} sequences of {length} tokens")
        sequences = np.empty((len(starts), length), np.int64)
        numbers = np.searchsorted(self._starts, starts, side="right") - 1
        offsets = starts - self._starts[numbers]
        for rest, number, offset in zip(sequences, numbers.tolist(), offsets.tolist(), strict=True):
            while len(piece := self._shards[number][offset : offset + len(rest)]) < len(rest):
                rest[: len(piece)] = piece  # the sequence goes on in the next shard
                rest, number, offset = rest[len(piece) :], number + 1, 0
            rest[:] = piece
        if sequences.max() >= self._vocab_size:
            raise damaged(self._folder, "it holds ids beyond its vocabulary")
        return sequences


def _mapped(path: Path, scattered: bool) -> mmap.mmap:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if scattered and hasattr(mmap, "MADV_RANDOM"):  # Windows has no such advice
        with suppress(OSError):
            mapping.madvise(mmap.MADV_RANDOM)
    return mapping


@cache
def _prefetchers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_PREFETCH_THREADS, "prefetch")


def damaged(folder: Path, cause: str) -> UserError:
    """Make the error for a corpus whose files differ from its manifest."""
    return UserError(
        f"The corpus in {folder} is damaged: {cause}. "
        "Restore it from a copy, or delete the folder and prepare it again."
    )
