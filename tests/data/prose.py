"""Made-up text for the data tests, and the way back from a corpus to its documents."""

import json
import random

import numpy as np
from hypothesis import settings

from budgetlm.data.cache import corpus_for
from budgetlm.data.config import DataConfig
from budgetlm.data.tokenizer import special_ids

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)

_SYLLABLES = [consonant + vowel for consonant in "bdklmnst" for vowel in "aeiou"]
_WORDS = [first + second for first in _SYLLABLES for second in _SYLLABLES[::4]]


def documents(count, seed=0, words=60):
    rng = random.Random(seed)
    weights = [1 / rank for rank in range(1, len(_WORDS) + 1)]
    return [
        f"Note {seed}-{number}: {' '.join(rng.choices(_WORDS, weights, k=words))}."
        for number in range(count)
    ]


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def cached(sources, **options):
    """Return the corpus that `train` would use with these options."""
    return corpus_for(DataConfig.of(sources, **options))


def decoded(corpus, split):
    """Return the texts between each `[CLS]` and its `[SEP]`."""
    tokens, marks = getattr(corpus, split), special_ids(corpus.tokenizer)
    ids = tokens.span(0, len(tokens))
    starts, ends = np.flatnonzero(ids == marks.cls), np.flatnonzero(ids == marks.sep)
    assert [*starts, len(ids)] == [0, *(ends + 1)]
    return [
        corpus.tokenizer.decode(ids[start + 1 : end].tolist()).removeprefix(" ")
        for start, end in zip(starts, ends, strict=True)
    ]
