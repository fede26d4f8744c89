"""From text to a prepared corpus, or to the tokens that a loss is measured on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data import workspace
from budgetlm.data.corpus import open_corpus
from budgetlm.data.manifest import TRAIN, VALIDATION, Manifest
from budgetlm.data.prepare.duplicates import SHARED_DOCUMENTS
from budgetlm.data.prepare.mix import SourceMix
from budgetlm.data.prepare.packer import AssignedChunk, Packer, batched, tokenized
from budgetlm.data.prepare.preparation import carry_out
from budgetlm.data.prepare.request import METHOD, Request, Source, make_request
from budgetlm.data.prepare.stages import Stages
from budgetlm.data.readers.hub import HubText, is_hub
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import Sources, as_list, find_text
from budgetlm.data.tokenizer import (
    BPE_1,
)
from budgetlm.errors import UserError
from budgetlm.io.paths import user_path
from budgetlm.io.text import counted

log = logging.getLogger(__name__)

MEASURED_HUB_CHARS = 10_000_000


def prepare(
    sources: Sources,
    out: str | Path,
    *,
    validation: Sources | None = None,
    vocab_size: int | None = None,
    tokenizer: str | Path | None = None,
    text_column: str | None = None,
    encoding: str = "utf-8",
    include: str | Sequence[str] | None = None,
    deduplicate: bool = False,
    max_tokens_per_char: float | None = None,
    weights: Sequence[float] | None = None,
    sort_rows: int | None = None,
    max_chars: float | None = None,
) -> Manifest:
    """Tokenise text into the folder `out`, once. After an interruption the same call carries on.

    The options are those of `budgetlm prepare`. `weights` stands for `--weight`, and has one number
    for each source.

    Raises:
        UserError: An option or a file is wrong, there is too little text, or the disk is too small.
    """
    out = user_path(out)
    workspace.refuse_foreign(out)
    if max_chars is not None and not 1 <= max_chars < math.inf:
        raise UserError("--max-chars must be 1 or more, such as 5e9 for a billion tokens or so.")
    ask = partial(
        make_request,
        sources,
        validation=validation,
        vocab_size=vocab_size,
        tokenizer=tokenizer,
        text_column=text_column,
        encoding=encoding,
        stages=Stages(
            deduplicate, max_tokens_per_char, tuple(map(float, weights or ())), sort_rows
        ),
        include=as_list(include),
        max_chars=None if max_chars is None else int(max_chars),
    )
    request = ask()
    if (begun := workspace.request_in(out)) not in (None, request.key):
        earlier = [ask(method=1)]  # what the same command used to ask for
        earlier += [] if tokenizer else [replace(r, to_train=BPE_1) for r in (*earlier, request)]
        request = next((each for each in earlier if each.key == begun), request)
    if request.method < METHOD and request.validation:
        log.warning(
            "An older budgetlm began %s, and did not keep copies of the validation text out of "
            "training. Prepare into a new folder to have that done.",
            out,
        )
    ensure_prepared(request, out)
    return open_corpus(out).manifest


def ensure_prepared(request: Request, out: Path) -> None:
    """Make `out` hold the corpus that was asked for, unless it does already."""
    if (manifest := workspace.finished(out, request.key)) is None:
        with workspace.claimed(out, request.key) as work:
            manifest = workspace.finished(out, request.key) or carry_out(request, work)
    Skipped(manifest.skipped, manifest.skipped_examples, manifest.warnings).report()
    if shared := manifest.dropped.get(SHARED_DOCUMENTS):
        log.warning(
            "Left out of training: %s, which the validation text also has.",
            counted(shared, "document"),
        )


def tokenize_sources(
    sources: Sources,
    tokenizer: Tokenizer,
    *,
    text_column: str | None = None,
    encoding: str = "utf-8",
    include: Sequence[str] = (),
) -> np.ndarray:
    """Tokenise text to measure a loss on, as one int64 stream packed like a prepared corpus.

    A folder that is divided into splits gives its validation files. A Hub data set gives
    the start of the named split, or else of its validation split.
    """
    skipped, names = Skipped(), as_list(sources)

    def find(name: str) -> Source:
        if not is_hub(name):
            return find_text(name, text_column, encoding, skipped, include).for_validation()
        log.info("Taking up to %s characters of %s", f"{MEASURED_HUB_CHARS:,}", name)
        source = HubText.find(name, text_column, VALIDATION)
        return replace(source, max_chars=MEASURED_HUB_CHARS)

    mix = SourceMix([find(name) for name in names])
    chunks = (AssignedChunk(chunk.text, TRAIN, chunk.first) for chunk in mix.chunks(skipped))
    packer, blocks = Packer(tokenizer), list[np.ndarray]()
    for batch in tokenized(batched(chunks), tokenizer):
        for chunk, ids in batch:
            packer.add(chunk, ids)
        blocks += packer.take().values()
    packer.close()
    blocks += packer.take().values()
    skipped.report()
    if not blocks:
        raise UserError(f"The corpus is empty: there is no text in {', '.join(names)}.")
    return np.concatenate(blocks)
