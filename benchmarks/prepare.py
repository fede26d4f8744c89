"""Measure preparation: its speed, whether its memory stays level, and opening a huge corpus.

    python benchmarks/prepare.py [--data SRC] [--megabytes 60] [--repeats 3]

The text is the source's sentences drawn at random, so that no two documents are alike.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from budgetlm.data import shards
from budgetlm.data.corpus import open_corpus
from budgetlm.data.manifest import MANIFEST, Shard
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import EMBEDDED, find_text
from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.io.files import write_stored

HUGE_TOKENS = 20_000_000_000
# A child starts with its parent's peak memory, so a small process in between starts the command.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def documents(sentences: Sequence[str], megabytes: int) -> Iterator[str]:
    rng, size = random.Random(0), 0
    while size < megabytes * 1e6:
        text = " ".join(rng.choices(sentences, k=30))
        size += len(text.encode())
        yield text


def prepare(source: Path, out: Path, *options: str) -> tuple[float, float]:
    """The seconds and peak megabytes of the whole command, from the interpreter's start."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "budgetlm", "prepare", str(source), "--out", str(out)]
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURED, *command, *options])
    return time.perf_counter() - start, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6


def bare_seconds(texts: list[str], corpus: Path) -> float:
    """The tokenizer's fastest batch call, on text in memory, with the result thrown away."""
    tokenizer = load_tokenizer(corpus)
    start = time.perf_counter()
    for first in range(0, len(texts), 1000):
        tokenizer.encode_batch_fast(texts[first : first + 1000], add_special_tokens=False)
    return time.perf_counter() - start


def spread(values: Sequence[float], form: str) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def speed_and_memory(sentences: list[str], megabytes: int, repeats: int, folder: Path) -> None:
    small, large, named = folder / "small", folder / "large", folder / "named"
    texts = list(documents(sentences, megabytes))

    def write(name: str, size: int) -> Path:
        with (folder / name).open("w", encoding="utf-8") as file:
            for text in documents(sentences, size):
                file.write(json.dumps({"text": text}) + "\n" if "json" in name else text + " ")
        return folder / name

    source = write("text.jsonl", megabytes)
    whole, peaks, bare, given = [], [], [], []
    for _ in range(repeats):
        seconds, peak = prepare(source, small)
        whole.append(seconds)
        peaks.append(peak)
        bare.append(bare_seconds(texts, small))
        given.append(prepare(source, named, "--tokenizer", str(small))[0])
    print(f"Bare tokenizer, MB/s: {spread([megabytes / seconds for seconds in bare], '.1f')}")
    for label, times in (("with --tokenizer", given), ("training a tokenizer", whole)):
        shares = [ideal / seconds for ideal, seconds in zip(bare, times, strict=True)]
        print(f"Speed, {megabytes} MB, {label}: {spread(shares, '.0%')} of bare (target 80%)")

    seconds, peak = prepare(write("text.jsonl", 10 * megabytes), large)
    share = 10 * bare_seconds(texts, large) / seconds
    print(f"Speed, {10 * megabytes} MB, training a tokenizer: {share:.0%} of bare (target 80%)")
    source.unlink()
    one_line = [prepare(write("line.txt", n), large)[1] for n in (megabytes, 10 * megabytes)]
    for label, (low, high) in (("JSONL", (statistics.median(peaks), peak)), ("one line", one_line)):
        growth = high / low - 1
        print(f"Peak memory, {label}: {low:.0f} to {high:.0f} MB, {growth:+.0%} (target 30%)")


def opening(folder: Path, repeats: int) -> None:
    """Swap a prepared corpus's training shards for sparse files of 20 billion tokens."""
    manifest, huge = open_corpus(folder).manifest, []
    for number, first in enumerate(range(0, HUGE_TOKENS, shards.SHARD_TOKENS)):
        tokens = min(shards.SHARD_TOKENS, HUGE_TOKENS - first)
        huge.append(Shard(file=shards.shard_name("train", number), tokens=tokens, sha256=""))
        with (folder / huge[-1].file).open("wb") as file:
            file.truncate(tokens * np.dtype(manifest.dtype).itemsize)
    sizes = {"train_tokens": HUGE_TOKENS, "tokens": HUGE_TOKENS + manifest.validation_tokens}
    write_stored(folder / MANIFEST, manifest.model_copy(update={"train": huge, **sizes}))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        corpus = open_corpus(folder)
        times.append(1000 * (time.perf_counter() - start))
    print(f"Opening {len(corpus.train):,} tokens, ms: {spread(times, '.0f')} (target 1000)")
    tracemalloc.start()
    corpus.train.sequences(corpus.sequence_indices(10**8 + np.arange(256), 128, seed=0), 128)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    print(f"Allocated for a shuffled batch of 256 rows: {peak:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=EMBEDDED)
    parser.add_argument("--megabytes", type=int, default=60, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    source = find_text(options.data, None, "utf-8", Skipped()).documents(Skipped())
    texts = (" ".join("".join(part.text for part in parts).split()) for parts in source)
    sentences = [sentence for text in texts for sentence in re.split(r"(?<=\.) ", text)]
    print(f"{os.cpu_count()} cores; figures are the median (least to most) of {options.repeats}")
    with tempfile.TemporaryDirectory() as folder:
        speed_and_memory(sentences, options.megabytes, options.repeats, Path(folder))
        opening(Path(folder) / "small", options.repeats)


if __name__ == "__main__":
    main()
