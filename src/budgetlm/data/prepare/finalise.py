"""The last step of preparing: ids are ranked by frequency and the manifest is written."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from budgetlm.data import shards
from budgetlm.data.manifest import (
    COUNTS,
    MANIFEST,
    ORDER,
    SPLITS,
    TRAIN,
    VALIDATION,
    Manifest,
    Shard,
    SortedOrder,
)
from budgetlm.data.prepare.request import Request
from budgetlm.data.prepare.state import PrepareState
from budgetlm.data.shards import shard_name
from budgetlm.data.sorting import write_sorted_order
from budgetlm.data.tokenizer import FILE_NAME, id_count, load_tokenizer, rank_by_frequency
from budgetlm.io.files import content_hash, file_hash, replacing, write_stored, write_text

_BLOCK_TOKENS = 1 << 20


def id_dtype(vocab_size: int) -> str:
    """Return the smallest numpy type that holds every id."""
    return "<u2" if vocab_size <= 1 << 16 else "<u4"


def finalise_corpus(
    work: Path, out: Path, state: PrepareState, request: Request, dropped: dict[str, int]
) -> Manifest:
    """Move the tokens from `work` to `out`. Each step can be repeated after an interruption."""
    tokenizer = load_tokenizer(work / FILE_NAME)
    vocab_size = id_count(tokenizer)
    dtype = id_dtype(vocab_size)
    names = {
        split: [shard_name(split, n) for n in range(-(-tokens // shards.SHARD_TOKENS))]
        for split, tokens in state.tokens.items()
    }
    if not (work / COUNTS).exists():
        blocks = (block for name in names[TRAIN] for block in _blocks(work / name, dtype))
        _write_counts(work / COUNTS, sum(np.bincount(b, minlength=vocab_size) for b in blocks))
    counts = np.fromfile(work / COUNTS, "<i8")
    new_ids = np.arange(vocab_size)
    if state.vocab_size_asked is not None:
        tokenizer, new_ids = rank_by_frequency(tokenizer, counts)
    write_text(out / FILE_NAME, tokenizer.to_str())
    counts = counts[np.argsort(new_ids)]
    _write_counts(out / COUNTS, counts)
    table = new_ids.astype(dtype)
    train, validation = (
        [_move(work / name, out / name, table) for name in names[split]] for split in SPLITS
    )
    hashes = [[shard.sha256 for shard in split] for split in (train, validation)]
    sorted_rows = None
    if length := request.stages.sort_rows:
        tokens = shards.Tokens([out / shard.file for shard in train], dtype, vocab_size)
        write_sorted_order(out / ORDER, tokens, counts, length)
        sorted_rows = SortedOrder(length=length, sha256=file_hash(out / ORDER))
        hashes.append([sorted_rows.sha256])
    manifest = Manifest.model_validate(
        {
            "fingerprint": content_hash([json.loads(tokenizer.to_str()), hashes]),
            "documents": state.documents,
            "tokens": sum(state.tokens.values()),
            "train_tokens": state.tokens[TRAIN],
            "source_tokens": state.source_tokens,
            "validation_tokens": state.tokens[VALIDATION],
            "skipped": state.skipped,
            "skipped_examples": state.skipped_examples,
            "dropped": dropped | {"filtered_parts": state.parts_filtered},
            "warnings": state.warnings,
            "vocab_size": vocab_size,
            "vocab_size_asked": state.vocab_size_asked,
            "held_out": state.held_out,
            "dtype": dtype,
            "train": train,
            "validation": validation,
            "tokenizer_sha256": file_hash(out / FILE_NAME),
            "counts_sha256": file_hash(out / COUNTS),
            "request": request.key,
            "hub_sources": request.hub_sources,
            "sorted_rows": sorted_rows,
        }
    )
    write_stored(out / MANIFEST, manifest)
    return manifest


def _blocks(path: Path, dtype: str) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        while len(block := np.fromfile(file, dtype, _BLOCK_TOKENS)):
            yield block


def _write_counts(path: Path, counts: np.ndarray | int) -> None:
    with replacing(path) as partial:
        partial.write_bytes(np.asarray(counts, "<i8").tobytes())


def _move(source: Path, target: Path, new_ids: np.ndarray) -> Shard:
    if source.exists():
        with replacing(target) as partial, partial.open("wb") as file:
            for block in _blocks(source, new_ids.dtype.str):
                file.write(new_ids.take(block).tobytes())
        source.unlink()
    tokens = target.stat().st_size // new_ids.itemsize
    return Shard(file=target.name, tokens=tokens, sha256=file_hash(target))
