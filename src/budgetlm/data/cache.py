"""The corpus that a run trains on: a prepared folder, or text that is prepared once and kept."""

import logging
from pathlib import Path

from budgetlm.data.config import DataConfig
from budgetlm.data.corpus import Corpus, open_corpus
from budgetlm.data.manifest import is_prepared
from budgetlm.data.prepare.api import ensure_prepared
from budgetlm.data.prepare.request import METHOD, make_request
from budgetlm.data.prepare.stages import Stages
from budgetlm.data.readers.sources import EMBEDDED, WEB_CORPUS
from budgetlm.data.readers.textfiles import codec_name
from budgetlm.data.tokenizer import TRAINABLE, named_tokenizer
from budgetlm.errors import UserError
from budgetlm.io.files import cache_folder
from budgetlm.io.paths import user_path

log = logging.getLogger(__name__)

EMBEDDED_TOKENS = 2_500_000
"""The size of the embedded corpus's training split at the default vocabulary, rounded up."""
MAX_PASSES = 10
CHARS_PER_TOKEN = 5
"""A little more than English has at 32,768 ids, so that a plan gets all its tokens."""
MIN_HUB_CHARS = 50_000_000


def corpus_with(fingerprint: str, data: DataConfig, may_skip_most: bool = False) -> Corpus:
    """As `corpus_for`, but try the older methods until the corpus has this fingerprint.

    The caller must check whether one did.
    """
    outcomes: list[Corpus | UserError] = []
    for method in range(METHOD, 0, -1):
        try:
            outcomes.append(corpus := corpus_for(data, may_skip_most, method))
        except UserError as error:
            outcomes.append(error)
        else:
            if corpus.fingerprint == fingerprint:
                return corpus
    if isinstance(newest := outcomes[0], UserError):
        raise newest
    return newest


def corpus_for(data: DataConfig, may_skip_most: bool = False, method: int = METHOD) -> Corpus:
    """Open a prepared corpus, or else prepare the text into the cache unless it is there.

    `may_skip_most` takes a folder's text even if most of its files are of other kinds.
    """
    tokens_wanted = data.tokens_wanted
    names = data.sources or [_default_source(tokens_wanted)]
    if len(names) == 1 and names[0] and is_prepared(user_path(names[0])):
        corpus = open_corpus(names[0])
        _refuse_contradictions(corpus, data)
    else:
        request = make_request(
            names,
            validation=data.validation,
            vocab_size=data.vocab_size,
            tokenizer=data.tokenizer,
            text_column=data.text_column,
            encoding=data.encoding,
            stages=Stages(),
            include=data.include,
            may_skip_most=may_skip_most,
            max_hub_chars=None if tokens_wanted is None else hub_chars(tokens_wanted),
            method=method,
        )
        folder = cache_folder() / "corpora" / request.key
        ensure_prepared(request, folder)
        corpus = open_corpus(folder)
    passes = (tokens_wanted or 0) / len(corpus.train)
    if passes > MAX_PASSES:
        log.warning(
            "This run will go over its %s training tokens about %s times, and may learn them by "
            "heart. More text (--data) would use the budget better.",
            *(f"{len(corpus.train):,}", f"{passes:,.0f}"),
        )
    return corpus


def embedded_suffices(tokens: int) -> bool:
    """Say whether the embedded corpus gives so many tokens within `MAX_PASSES` passes."""
    return tokens <= MAX_PASSES * EMBEDDED_TOKENS


def _default_source(tokens_wanted: int | None) -> str:
    if embedded_suffices(tokens_wanted or 0):
        log.info("No --data: using the embedded corpus, US State of the Union addresses")
        return EMBEDDED
    log.info(
        "No --data, and %s tokens are too many for the embedded corpus: using FineWeb-Edu "
        "(English web pages, ODC-By 1.0) from the Hugging Face Hub",
        f"{tokens_wanted:,}",
    )
    return WEB_CORPUS


def hub_chars(tokens: int) -> int:
    """Return the characters to take for a plan, rounded up so similar plans share a corpus."""
    chars = max(MIN_HUB_CHARS, int(tokens) * CHARS_PER_TOKEN)
    unit = 10 ** (len(str(chars)) - 2)
    return next(step * unit for step in (10, 15, 20, 30, 50, 70, 100) if step * unit >= chars)


def _refuse_contradictions(corpus: Corpus, data: DataConfig) -> None:
    sizes = None, corpus.manifest.vocab_size, corpus.manifest.vocab_size_asked
    differs = {
        "--validation": bool(data.validation),
        "--vocab-size": data.vocab_size not in sizes,
        "--tokenizer": data.tokenizer is not None and not _has_tokenizer(corpus, data.tokenizer),
        "--text-column": data.text_column is not None,
        "--include": bool(data.include),
        "--encoding": codec_name(data.encoding) != codec_name("utf-8"),
    }
    if flags := [flag for flag, given in differs.items() if given]:
        raise UserError(
            f"{corpus.folder} is already prepared, so {' and '.join(flags)} cannot apply. "
            "Leave that out, or prepare the text again."
        )


def _has_tokenizer(corpus: Corpus, name: str | Path) -> bool:
    if name in TRAINABLE:
        return False
    return named_tokenizer(name).to_str() == named_tokenizer(corpus.folder).to_str()
