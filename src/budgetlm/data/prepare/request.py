"""What the user asked to have prepared: checked before any time is spent, and keyed by content."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from budgetlm.data.manifest import TRAIN, VALIDATION
from budgetlm.data.prepare.stages import Stages
from budgetlm.data.readers.hub import HubText, is_hub
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import LocalText, Sources, as_list, find_text
from budgetlm.data.tokenizer import (
    BPE_1,
    BPE_2,
    MAX_VOCAB_SIZE,
    MIN_VOCAB_SIZE,
    TRAINABLE,
    named_tokenizer,
)
from budgetlm.errors import UserError
from budgetlm.io.files import content_hash

METHOD = 2
"""Raise this when the same request would give other tokens, so that no cache serves the old ones.

Method 1 lets copies of validation text into training. It remains so that the corpus of an older run
or sweep can be made again.
"""
Source = LocalText | HubText


@dataclass
class Request:
    """The sources, resolved to files or Hub commits, and every option that changes the tokens."""

    names: list[str]
    train: list[Source]
    validation: list[Source]
    vocab_size: int | None
    tokenizer: Tokenizer | None
    stages: Stages
    skipped: Skipped = field(default_factory=Skipped)
    """The files left out while the sources were listed."""
    to_train: str = BPE_2
    """The tokenizer to train if `tokenizer` is None."""
    method: int = METHOD

    @cached_property
    def key(self) -> str:
        """A hash of the sources' bytes and the options. Paths and times play no role."""
        trained = None if self.to_train == BPE_1 else self.to_train
        return content_hash(
            [
                self.method,
                [text.identity() for text in self.train],
                [text.identity() for text in self.validation],
                self.vocab_size,
                self.tokenizer.to_str() if self.tokenizer else trained,
                astuple(self.stages),
            ]
        )

    @property
    def hub_sources(self) -> list[str]:
        return [str(s.name) for s in (*self.train, *self.validation) if isinstance(s, HubText)]


def make_request(
    sources: Sources,
    *,
    validation: Sources | None,
    vocab_size: int | None,
    tokenizer: str | Path | None,
    text_column: str | None,
    encoding: str,
    stages: Stages,
    include: Sequence[str] = (),
    may_skip_most: bool = False,
    max_chars: int | None = None,
    max_hub_chars: int | None = None,
    method: int = METHOD,
) -> Request:
    """Check the options and find the sources.

    `max_chars` caps each training source, and `max_hub_chars` only those on the Hub.
    """
    names = as_list(sources)
    if not names:
        raise UserError("Name at least one file or folder of text.")
    stages.check(len(names))
    to_train = BPE_2
    if tokenizer in TRAINABLE:
        to_train, tokenizer = str(tokenizer), None
    if vocab_size is not None and tokenizer is not None:
        raise UserError("--tokenizer brings its own vocabulary. Leave out --vocab-size.")
    if vocab_size is not None and not MIN_VOCAB_SIZE <= vocab_size <= MAX_VOCAB_SIZE:
        raise UserError(
            f"--vocab-size must be between {MIN_VOCAB_SIZE} (every byte and the special tokens) "
            f"and {MAX_VOCAB_SIZE:,}, not {vocab_size:,}."
        )
    skipped = Skipped()
    seen: set[Path] = set()

    def find(name: str, split: str) -> Source:
        if is_hub(name):
            return HubText.find(name, text_column, split)
        return find_text(name, text_column, encoding, skipped, include, may_skip_most, method > 1)

    def unseen(source: Source) -> Source:
        return _unseen(source, seen) if isinstance(source, LocalText) else source

    def capped(source: Source) -> Source:
        on_hub = isinstance(source, HubText)
        return replace(source, max_chars=max_chars or (max_hub_chars if on_hub else None))

    train = [find(name, TRAIN) for name in names]
    given = [find(name, VALIDATION) for name in as_list(validation)]
    own = [s.for_validation() for s in train if isinstance(s, LocalText) and s.validation_files]
    # Validation files come first, so that one inside a training folder is not trained on.
    held_out = [unseen(s.for_validation() if isinstance(s, LocalText) else s) for s in given or own]
    if any(isinstance(source, HubText) and source in held_out for source in train):
        raise UserError("--validation names a Hub split that is trained on. Name another :split.")
    train = [capped(unseen(source)) for source in train]
    for text in own:
        for path in _unseen(text, seen).files:
            skipped.add(path, None, "a validation file that --validation replaces")
    if not any(isinstance(s, HubText) or s.files for s in train):
        raise UserError("--validation names all of the text, which leaves none to train on.")
    named = None if tokenizer is None else named_tokenizer(tokenizer)
    return Request(names, train, held_out, vocab_size, named, stages, skipped, to_train, method)


def _unseen(text: LocalText, seen: set[Path]) -> LocalText:
    """Drop files in `seen`, so that each counts once however many sources or links lead to it."""
    files = []
    for path in text.files:
        if (real := path.resolve()) not in seen:
            seen.add(real)
            files.append(path)
    return replace(text, files=files)
