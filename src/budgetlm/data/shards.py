"""Write a split's stream of token ids as flat little-endian files, and read sequences back."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from budgetlm.errors import UserError

# A mapping holds a file open, and 20 billion tokens must stay under the usual limit of 256.
SHARD_TOKENS = 1 << 28


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05d}.bin"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ShardWriter:
    """Appends to a split that has `tokens` ids so far. Anything written past them is replaced."""

    def __init__(self, folder: Path, split: str, dtype: str, tokens: int) -> None:
        self.folder, self.split, self.dtype, self.tokens = folder, split, np.dtype(dtype), tokens
        self._unsynced: set[Path] = set()

    def write(self, ids: np.ndarray) -> None:
        while len(ids):
            number, held = divmod(self.tokens, SHARD_TOKENS)
            piece, ids = ids[: SHARD_TOKENS - held], ids[SHARD_TOKENS - held :]
            path = self.folder / shard_name(self.split, number)
            with path.open("ab") as file:
                file.truncate(held * self.dtype.itemsize)
                file.write(piece.astype(self.dtype).tobytes())
            self._unsynced.add(path)
            self.tokens += len(piece)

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
        self._shards = [np.asarray(np.memmap(path, dtype, mode="r")) for path in paths]
        self._starts = np.cumsum([0, *map(len, self._shards)])

    def __reduce__(self) -> tuple[type["Tokens"], tuple[list[Path], str, int]]:
        return Tokens, self._made_from  # another process maps the files; it gets no copy

    def __len__(self) -> int:
        return int(self._starts[-1])

    def span(self, start: int, stop: int) -> np.ndarray:
        """Return tokens `[start, stop)` of the stream, in their stored type."""
        return np.concatenate(
            [
                shard[max(0, start - first) : max(0, stop - first)]
                for shard, first in zip(self._shards, self._starts.tolist(), strict=False)
            ]
        )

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


def damaged(folder: Path, cause: str) -> UserError:
    """Make the error for a corpus whose files differ from its manifest."""
    return UserError(
        f"The corpus in {folder} is damaged: {cause}. "
        "Restore it from a copy, or delete the folder and prepare it again."
    )
