"""Measure reading a corpus that is not in the page cache. It needs Linux, and a folder on a disk.

    python benchmarks/cold_corpus.py [--folder DIR] [--gigabytes 2] [--step-seconds 0.14]

The corpus's own files are dropped from the cache before each measurement. For "larger than memory"
budgetlm is told that no memory is free. A step is a sleep, as when the host waits for a GPU.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from budgetlm.data import shards
from budgetlm.data.corpus import Corpus
from budgetlm.data.manifest import Manifest, Shard
from budgetlm.data.prepare.api import prepare
from budgetlm.data.readers.sources import EMBEDDED
from budgetlm.io.files import file_hash
from budgetlm.objective.stream import CorpusStream

LENGTH, BATCH, STEPS = 128, 256, 6


def enlarged(folder: Path, tokens: int) -> Manifest:
    """Prepare a little text, and replace its training split with random ids."""
    manifest = prepare(EMBEDDED, folder, max_chars=100_000, vocab_size=512)
    writer = shards.ShardWriter(folder, "train", manifest.dtype, 0)
    block = np.random.default_rng(0).integers(0, manifest.vocab_size, 1 << 22)
    while writer.tokens < tokens:
        writer.write(block)
    writer.sync()
    train = [
        Shard(file=path.name, tokens=path.stat().st_size // 2, sha256=file_hash(path))
        for path in sorted(folder.glob("train-*.bin"))
    ]
    return manifest.model_copy(update={"train": train, "tokens": writer.tokens})


def cold(folder: Path, manifest: Manifest, fits: bool) -> Corpus:
    time.sleep(1)  # pages that a prefetch still maps could not be dropped
    for shard in manifest.train:
        with (folder / shard.file).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with mock.patch.object(shards, "free_memory_bytes", lambda: 2**60 if fits else 0):
        return Corpus(folder, manifest)


def bytes_read() -> int:
    return psutil.Process().io_counters().read_bytes


def faults() -> int:
    """Count the times that this thread has had to wait for a page from the disk."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt


def training(corpus: Corpus, prefetch: bool, step_s: float) -> str:
    corpus.is_small = not prefetch
    stream = CorpusStream(corpus, mock.Mock(length=LENGTH, vocab_size=corpus.vocab_size), BATCH)
    before, waits = bytes_read(), []
    for step in range(STEPS):
        start, faults_before = time.perf_counter(), faults()
        stream.sequences(range(step * BATCH, (step + 1) * BATCH))
        waits.append((time.perf_counter() - start, faults() - faults_before))
        time.sleep(step_s)
    touched = (STEPS + 2 * prefetch) * BATCH  # two steps are fetched ahead
    each = (bytes_read() - before) / touched / 1024
    wait_s, missed = np.mean(waits[1:], axis=0)
    return f"{each:.1f} KiB a sequence; a step waits for {missed:.0f} pages, {1000 * wait_s:.1f} ms"


def in_order(corpus: Corpus) -> str:
    tokens, block, start = min(len(corpus.train), 1 << 28), 1 << 22, time.perf_counter()
    for first in range(0, tokens, block):
        corpus.train.span(first, first + block)
    return f"{2 * tokens / 1e6 / (time.perf_counter() - start):,.0f} MB/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--step-seconds", type=float, default=0.14, help="1,800 sequences a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        manifest = enlarged(folder, int(options.gigabytes * 1e9 / 2))
        for fits, label in ((True, "Fits in memory"), (False, "Larger than memory")):
            for prefetch in (False, True):
                result = training(cold(folder, manifest, fits), prefetch, options.step_seconds)
                print(f"{label}, {'with' if prefetch else 'without'} prefetching: {result}")
            print(f"{label}, read in order: {in_order(cold(folder, manifest, fits))}")


if __name__ == "__main__":
    main()
