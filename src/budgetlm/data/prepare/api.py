"""From text to a prepared corpus: survey it, train a tokenizer, tokenise, finalise."""

import logging
import math
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data import shards, workspace
from budgetlm.data.corpus import open_corpus
from budgetlm.data.disk import require_space, size_text, token_bytes
from budgetlm.data.manifest import SPLITS, TRAIN, VALIDATION, HeldOut, Manifest
from budgetlm.data.prepare.duplicates import find_repeats
from budgetlm.data.prepare.finalise import finalise_corpus, id_dtype
from budgetlm.data.prepare.mix import Place, SourceMix
from budgetlm.data.prepare.packer import AssignedChunk, Packer, batched, tokenized
from budgetlm.data.prepare.reading import READING_FILE, survey_text
from budgetlm.data.prepare.request import Request, Source, make_request
from budgetlm.data.prepare.stages import Stages
from budgetlm.data.prepare.state import STATE_FILE, PrepareState
from budgetlm.data.progress import Interval, Reporter
from budgetlm.data.readers.chunks import content_key
from budgetlm.data.readers.hub import HubText, is_hub
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import Sources, as_list, find_text
from budgetlm.data.tokenizer import (
    BPE_1,
    BPE_2,
    FILE_NAME,
    id_count,
    load_tokenizer,
    train_tokenizer,
)
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored, write_stored, write_text

log = logging.getLogger(__name__)

VOCAB_SIZES = {
    BPE_1: {0: 8192, 200_000_000: 32768},
    BPE_2: {0: 8192, 5_000_000: 16384, 40_000_000: 32768},
}
"""For each trainable tokenizer, its usual size from so many characters of text."""
MIN_SPLIT_TOKENS = 3 * 128
SAVE_EVERY_S = 20.0
MEASURED_HUB_CHARS = 10_000_000


def usual_vocab_size(chars: float, tokenizer: str = BPE_2) -> int:
    """Return the default vocabulary size for so many characters of text."""
    return max(size for least, size in VOCAB_SIZES[tokenizer].items() if chars >= least)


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
    out = Path(out).expanduser()
    workspace.refuse_foreign(out)
    if max_chars is not None and not 1 <= max_chars < math.inf:
        raise UserError("--max-chars must be 1 or more, such as 5e9 for a billion tokens or so.")
    request = make_request(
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
    begun = workspace.request_in(out)
    if tokenizer is None and begun not in (None, request.key):
        earlier = replace(request, to_train=BPE_1)  # what the same command used to ask for
        if earlier.key == begun:
            request = earlier
    ensure_prepared(request, out)
    return open_corpus(out).manifest


def ensure_prepared(request: Request, out: Path) -> None:
    """Make `out` hold the corpus that was asked for, unless it does already."""
    if (manifest := workspace.finished(out, request.key)) is None:
        with workspace.claimed(out, request.key) as work:
            manifest = workspace.finished(out, request.key) or _Preparation(request, work).run(out)
    if manifest.skipped:
        log.warning("%s", Skipped(manifest.skipped, manifest.skipped_examples))


class _Preparation:
    """The work on one request, which carries on from the state that `work` holds."""

    def __init__(self, request: Request, work: Path) -> None:
        self.request, self.work = request, work
        log.info("Preparing %s", ", ".join(request.names))
        self.validation = SourceMix(self._placed(request.validation))
        train, stages = self._placed(request.train), request.stages
        repeats = find_repeats(train, work, SAVE_EVERY_S) if stages.deduplicate else []
        self.train = SourceMix(train, stages.weights, repeats)

    def _placed(self, sources: Sequence[Source]) -> list[Source]:
        out = self.work.parent
        return [replace(s, corpus_folder=out) if isinstance(s, HubText) else s for s in sources]

    def run(self, out: Path) -> Manifest:
        state_file = self.work / STATE_FILE
        state = read_stored(state_file, PrepareState) if state_file.exists() else self._plan()
        if not state.tokenized:
            state = self._tokenize(state)
        least = max(MIN_SPLIT_TOKENS, self.request.stages.sort_rows or 0)
        if min(state.tokens.values()) < least:
            workspace.clear(self.work)
            raise self._too_small(state, least)
        return finalise_corpus(self.work, out, state, self.request, self.train.duplicates)

    def _plan(self) -> PrepareState:
        """Survey the text, choose what to hold out, and train the tokenizer."""
        request = self.request
        survey, skipped, given = survey_text(
            self.validation, self.train, deepcopy(request.skipped), self.work, SAVE_EVERY_S
        )
        if not survey.documents or (request.validation and not given):
            workspace.clear(self.work)
            where = "the validation files" if survey.documents else ", ".join(request.names)
            left_out = f"\n{skipped}" if skipped.count else ""
            raise UserError(f"The corpus is empty: there is no text in {where}.{left_out}")
        by: HeldOut
        by, keys = ("given", set()) if request.validation else survey.hold_out()
        named = request.tokenizer
        usual = usual_vocab_size(survey.chars, request.to_train)
        vocab_size = id_count(named) if named else request.vocab_size or usual
        needed = token_bytes(survey.bytes, np.dtype(id_dtype(vocab_size)).itemsize)
        log.info(
            "%s of text in %s document(s); it needs about %s of disk",
            *(size_text(survey.bytes), f"{survey.documents:,}", size_text(needed)),
        )
        require_space({self.work.parent: needed})
        tokenizer = named or train_tokenizer(survey.sample(by, keys), vocab_size, request.to_train)
        write_text(self.work / FILE_NAME, tokenizer.to_str())
        state = PrepareState(
            held_out=by,
            held_out_keys=sorted(keys),
            documents=survey.documents + given,
            chars=survey.chars,
            skipped=skipped.count,
            skipped_examples=skipped.printable_examples,
            vocab_size_asked=None if named else vocab_size,
            tokens=dict.fromkeys(SPLITS, 0),
            source_tokens=[0] * len(request.train),
        )
        write_stored(self.work / STATE_FILE, state)
        (self.work / READING_FILE).unlink(missing_ok=True)
        return state

    def _assigned(self, state: PrepareState, at: Place) -> Generator[AssignedChunk, None, None]:
        if at == Place():
            for chunk in self.validation.chunks(Skipped()):
                yield AssignedChunk(chunk.text, VALIDATION, chunk.first)
        keys, by_chunks = set(state.held_out_keys), state.held_out == "parts"
        for chunk in self.train.chunks(Skipped(), at):
            key = content_key(chunk.text.encode()) if by_chunks else chunk.document
            split = VALIDATION if key in keys else TRAIN
            yield AssignedChunk(chunk.text, split, chunk.first, at.source)

    def _remaining(
        self, state: PrepareState, tokenizer: Tokenizer
    ) -> Generator[tuple[list[tuple[AssignedChunk, np.ndarray]], Place], None, None]:
        """Yield the batches that are not on disk, with their ids and the place after each."""
        at, places = deepcopy(state.place) or Place(), deque[Place]()

        def noted(chunks: Iterator[AssignedChunk]) -> Iterator[list[AssignedChunk]]:
            for batch in batched(islice(chunks, 0 if state.place else state.parts_done, None)):
                places.append(deepcopy(at))
                yield batch

        with closing(self._assigned(state, at)) as chunks:
            for batch in tokenized(noted(chunks), tokenizer):
                yield batch, places.popleft()

    def _tokenize(self, start: PrepareState) -> PrepareState:
        """Write the remaining chunks' ids to the shards, saving the state now and then."""
        tokenizer = load_tokenizer(self.work / FILE_NAME)
        dtype = id_dtype(id_count(tokenizer))
        writers = {s: shards.ShardWriter(self.work, s, dtype, start.tokens[s]) for s in SPLITS}
        packer = Packer(tokenizer, start.open_in)
        done, filtered, place = start.parts_done, start.parts_filtered, Place()
        by_source = Counter(dict(enumerate(start.source_tokens or [])))

        def write() -> None:
            for split, ids in packer.take().items():
                writers[split].write(ids)

        def save(last: bool) -> PrepareState:
            for writer in writers.values():
                writer.sync()
            now = {
                "tokens": {split: writer.tokens for split, writer in writers.items()},
                "source_tokens": start.source_tokens and list(by_source.values()),
                "parts_done": done,
                "place": place if place.chars else None,  # the validation text has none
                "parts_filtered": filtered,
                "open_in": packer.open_in,
                "tokenized": last,
            }
            write_stored(self.work / STATE_FILE, state := start.model_copy(update=now))
            return state

        say, interval = Reporter("Tokenising", start.chars), Interval(SAVE_EVERY_S)
        with closing(self._remaining(start, tokenizer)) as batches:
            for batch, place in batches:
                for chunk, ids in batch:
                    given = start.held_out == "given" and chunk.split == VALIDATION
                    if not given and self.request.stages.too_dense(chunk.text, len(ids)):
                        packer.close()
                        filtered += 1
                    else:
                        by_source[chunk.source] += packer.add(chunk, ids) * (chunk.split == TRAIN)
                done += len(batch)
                write()
                say.reached(place.chars)
                if interval.is_up():
                    save(last=False)
        packer.close()
        write()
        return save(last=True)

    def _too_small(self, state: PrepareState, least: int) -> UserError:
        fix = "Add more text: about 10 kB that does not repeat itself is the least."
        if state.parts_filtered:
            fix = f"--max-tokens-per-char removed {state.parts_filtered:,} chunks. Raise it."
        elif state.held_out == "given" and state.tokens[VALIDATION] < least:
            fix = "Put more text in the validation files, or leave them out (see --validation)."
        skipped = Skipped(state.skipped, state.skipped_examples)
        return UserError(
            f"The corpus is too small: {state.tokens[TRAIN]:,} tokens to train on and "
            f"{state.tokens[VALIDATION]:,} to validate on, where each needs "
            f"{least:,}. {fix}" + (f"\n{skipped}" if skipped.count else "")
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
    if skipped.count:
        log.warning("%s", skipped)
    if not blocks:
        raise UserError(f"The corpus is empty: there is no text in {', '.join(names)}.")
    return np.concatenate(blocks)
