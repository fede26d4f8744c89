"""A sentence to try `fill` on, taken from the text that a run was validated on."""

import re
from collections import Counter
from contextlib import suppress

from tokenizers import Tokenizer

from budgetlm.data.corpus import open_corpus
from budgetlm.data.tokenizer import MASK
from budgetlm.errors import UserError
from budgetlm.runs import Run
from budgetlm.runs.integrity import corpus_folder

_TOKENS_READ, _MOST_TOKENS, _LEAST_TOKENS = 4000, 16, 4
_ANY_SENTENCE = f"Your own words, with a {MASK} among them."


def sample_sentence(run: Run) -> str:
    """Return the start of a held-out sentence, with a common word of it masked."""
    with suppress(UserError, OSError):
        if folder := corpus_folder(run.folder, run.config):
            corpus = open_corpus(folder)
            ids = corpus.validation.span(0, _TOKENS_READ).tolist()
            text = corpus.tokenizer.decode(ids)
            most = min(_MOST_TOKENS, run.recipe.model.longest - 4)
            return _best(text, corpus.tokenizer, most) or _ANY_SENTENCE
    return _ANY_SENTENCE


def _best(text: str, tokenizer: Tokenizer, most: int) -> str | None:
    offers = []
    for sentence in re.split(r"(?<=[.!?])\s+|(?<=。)|\s*\n\s*", text):
        spans = tokenizer.encode(sentence, add_special_tokens=False).offsets
        if len(spans) < _LEAST_TOKENS or MASK in sentence:
            continue
        shown = sentence[: spans[:most][-1][1]]
        is_whole, is_plain = len(spans) <= most, "'" not in shown
        if not shown.isprintable() or "\ufffd" in shown or shown.startswith("-"):
            continue
        for start, end in spans[2:most]:
            word = sentence[start:end].strip()
            is_word = word in re.findall(r"\w+", sentence[max(0, end - len(word) - 1) : end + 1])
            if word.isalpha():
                gapped = f"{shown[: end - len(word)]}{MASK}{shown[end:]}"
                offers.append(((is_word, is_whole, is_plain, len(word) > 3), word, gapped))
    counts = Counter(word for _, word, _ in offers)
    return max(offers, key=lambda offer: (offer[0], counts[offer[1]]))[2] if offers else None
