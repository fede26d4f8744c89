"""The text that a run without `--data` takes."""

from typing import NamedTuple

from budgetlm.data import cache
from budgetlm.data.disk import token_bytes
from budgetlm.data.prepare.api import usual_vocab_size
from budgetlm.data.readers.hub import STORED_SHARE


class CorpusNeeds(NamedTuple):
    """A corpus's size, and the download and disk space that it still needs."""

    source: str
    tokens: int
    vocab_size: int
    download_bytes: int
    disk_bytes: int


def corpus_needs(tokens_wanted: int) -> CorpusNeeds:
    """Estimate the corpus that `train` would choose for this many tokens."""
    if cache.embedded_suffices(tokens_wanted):
        tokens = cache.EMBEDDED_TOKENS
        vocab_size = usual_vocab_size(tokens * cache.CHARS_PER_TOKEN)
        return CorpusNeeds("the embedded corpus", tokens, vocab_size, 0, 2 * tokens)
    chars = cache.hub_chars(tokens_wanted)
    stored = round(chars * STORED_SHARE)
    disk = stored + round(token_bytes(chars, width=2))
    tokens = chars // cache.CHARS_PER_TOKEN
    # The Hub's own files are compressed less well than our copy, so the text's size is a bound.
    return CorpusNeeds("FineWeb-Edu, from the Hub", tokens, usual_vocab_size(chars), chars, disk)
