"""Notice validation text that stands inside training documents without being a copy of one."""

import heapq
from collections.abc import Iterable, Sequence

from budgetlm.data.readers.chunks import content_key
from budgetlm.data.wording import wording

PASSAGES, PASSAGE_BYTES = 40, 120
LEAST_PASSAGES, NOTABLE_SHARE = 3, 0.25


def overlap_warning(train: Sequence[bytes], validation: Iterable[bytes]) -> str | None:
    """Look for some passages of the validation chunks in a sample of the training chunks."""
    texts = (wording(data.decode()) for data in heapq.nsmallest(PASSAGES, validation, content_key))
    passages = [text[-PASSAGE_BYTES:] for text in texts if len(text) >= PASSAGE_BYTES]
    if len(passages) < LEAST_PASSAGES:
        return None
    searched = b"\n".join(wording(data.decode()) for data in train)
    if (found := sum(passage in searched for passage in passages)) < NOTABLE_SHARE * len(passages):
        return None
    return (
        f"{found} of {len(passages)} passages of the validation text also stand inside training "
        "documents, so the validation loss will look better than it is. Take the repeated text "
        "out, or give --validation other text."
    )
