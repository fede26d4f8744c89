"""The work on one request: survey the text, train a tokenizer, tokenise, finalise."""

import logging
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from budgetlm.data import shards, workspace
from budgetlm.data.disk import require_space, size_text, token_bytes
from budgetlm.data.manifest import COUNTS, SPLITS, TRAIN, VALIDATION, HeldOut, Manifest
from budgetlm.data.prepare.duplicates import SHARED_DOCUMENTS, find_repeats
from budgetlm.data.prepare.finalise import finalise_corpus, id_dtype
from budgetlm.data.prepare.mix import Place, SourceMix
from budgetlm.data.prepare.overlap import overlap_warning
from budgetlm.data.prepare.packer import AssignedChunk, Packer, batched, tokenized
from budgetlm.data.prepare.reading import READING_FILE, survey_text
from budgetlm.data.prepare.request import Request, Source
from budgetlm.data.prepare.state import STATE_FILE, PrepareState
from budgetlm.data.progress import Interval, Reporter
from budgetlm.data.readers.chunks import content_key, wording_key
from budgetlm.data.readers.hub import HubText
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.tokenizer import (
    BPE_1,
    BPE_2,
    FILE_NAME,
    id_count,
    load_tokenizer,
    train_tokenizer,
)
from budgetlm.errors import Damaged, UserError
from budgetlm.io.files import read_stored, write_stored, write_text
from budgetlm.io.text import counted

log = logging.getLogger(__name__)

VOCAB_SIZES = {
    BPE_1: {0: 8192, 200_000_000: 32768},
    BPE_2: {0: 8192, 5_000_000: 16384, 40_000_000: 32768},
}
"""For each trainable tokenizer, its usual size from so many characters of text."""
MIN_SPLIT_TOKENS = 3 * 128
SAVE_EVERY_S = 20.0


def usual_vocab_size(chars: float, tokenizer: str = BPE_2) -> int:
    """Return the default vocabulary size for so many characters of text."""
    return max(size for least, size in VOCAB_SIZES[tokenizer].items() if chars >= least)


def carry_out(request: Request, work: Path) -> Manifest:
    """Prepare the corpus around the folder `work`, going on from what that holds."""
    try:
        return _Preparation(request, work).run(work.parent)
    except Damaged as error:
        log.warning("Starting again, since the unfinished work is of no use: %s", error)
    workspace.start_again(work, request.key)
    return _Preparation(request, work).run(work.parent)


class _Preparation:
    """The work on one request, which carries on from the state that `work` holds."""

    def __init__(self, request: Request, work: Path) -> None:
        self.request, self.work = request, work
        log.info("Preparing %s", ", ".join(request.names))
        self.minds_copies, stages = request.method > 1, request.stages
        train, validation = self._placed(request.train), self._placed(request.validation)
        kept_out = validation if self.minds_copies else []
        marks, self.dropped = find_repeats(train, kept_out, stages.deduplicate, work, SAVE_EVERY_S)
        self.train, self.validation = SourceMix(train, stages.weights, marks), SourceMix(validation)

    def _placed(self, sources: Sequence[Source]) -> list[Source]:
        out = self.work.parent
        return [replace(s, corpus_folder=out) if isinstance(s, HubText) else s for s in sources]

    def run(self, out: Path) -> Manifest:
        state_file = self.work / STATE_FILE
        if state_file.exists():
            self._check(state := read_stored(state_file, PrepareState, fix=""))
        else:
            state = self._plan()
        if not state.tokenized:
            state = self._tokenize(state)
        least = max(MIN_SPLIT_TOKENS, self.request.stages.sort_rows or 0)
        if min(state.tokens.values()) < least:
            workspace.clear(self.work)
            raise self._too_small(state, least)
        return finalise_corpus(self.work, out, state, self.request, self.dropped)

    def _check(self, state: PrepareState) -> None:
        """Raise `Damaged` unless the tokenizer and the ids of the work so far are whole."""
        try:
            writers = self._writers(state, load_tokenizer(self.work / FILE_NAME))
        except UserError as error:
            raise Damaged(str(error)) from None
        is_moving = (self.work / COUNTS).exists()  # the last step takes the files away
        if state.checksums and not is_moving and not all(w.is_whole() for w in writers.values()):
            raise Damaged(f"The tokens in {self.work} are damaged.")

    def _writers(self, state: PrepareState, tokenizer: Tokenizer) -> dict[str, shards.ShardWriter]:
        dtype, crcs = id_dtype(id_count(tokenizer)), state.checksums or {}
        return {
            s: shards.ShardWriter(self.work, s, dtype, state.tokens[s], crcs.get(s, 0))
            for s in SPLITS
        }

    def _plan(self) -> PrepareState:
        """Survey the text, choose what to hold out, and train the tokenizer."""
        request = self.request
        survey, skipped, given = survey_text(
            self.validation, self.train, deepcopy(request.skipped), self.work, SAVE_EVERY_S
        )
        if not survey.documents or (request.validation and not given):
            workspace.clear(self.work)
            if SHARED_DOCUMENTS in self.dropped:
                raise UserError(
                    "Every training document is also in the validation text, which leaves none to "
                    "train on. Give --validation other text, or leave it out."
                )
            where = "the validation files" if survey.documents else ", ".join(request.names)
            left_out = f"\n{skipped}" if skipped.count else ""
            raise UserError(f"The corpus is empty: there is no text in {where}.{left_out}")
        by: HeldOut
        by, keys = ("given", set()) if request.validation else survey.hold_out(self.minds_copies)
        wordings = survey.wordings(by, keys) if self.minds_copies else ()
        trained_on, held_out = survey.sampled(by, keys)
        given_chunks = (chunk.text.encode() for chunk in self.validation.chunks(Skipped()))
        overlap = overlap_warning(trained_on, chain(held_out, given_chunks))
        del trained_on, held_out  # so that training the tokenizer can free the sample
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
            held_out_wordings=sorted(wordings),
            documents=survey.documents + given,
            chars=survey.chars,
            skipped=skipped.count,
            skipped_examples=skipped.printable_examples,
            warnings=[*skipped.doubts, *filter(None, [overlap])],
            checksums=dict.fromkeys(SPLITS, 0),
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
        wordings, last, split = set(state.held_out_wordings), None, TRAIN
        for chunk in self.train.chunks(Skipped(), at):
            key = content_key(chunk.text.encode()) if by_chunks else chunk.document
            if key != last:
                text = chunk.text if by_chunks else chunk.opening
                is_held = key in keys or (wordings and wording_key(text) in wordings)
                last, split = key, VALIDATION if is_held else TRAIN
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
        writers = self._writers(start, tokenizer)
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
                "checksums": start.checksums and {s: writer.crc for s, writer in writers.items()},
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
        if shared := self.dropped.get(SHARED_DOCUMENTS):
            fix += f" Left out as copies of validation text: {counted(shared, 'document')}."
        Skipped(doubts=state.warnings).report()
        skipped = Skipped(state.skipped, state.skipped_examples)
        return UserError(
            f"The corpus is too small: {state.tokens[TRAIN]:,} tokens to train on and "
            f"{state.tokens[VALIDATION]:,} to validate on, where each needs "
            f"{least:,}. {fix}" + (f"\n{skipped}" if skipped.count else "")
        )
