"""Holding rows out of a training split, so that choices are made without the validation rows."""

from collections.abc import Iterator, Sequence

from budgetlm.evaluation.tasks.examples import Example

MOST_HELD_OUT = 1 / 4
_SENTENCE_WORDS, _SHARED_WORDS = 12, 4


def hold_out(
    examples: Sequence[Example], count: int, phrases: bool
) -> tuple[list[Example], list[Example]]:
    """Split off the last `count` examples, or a quarter if fewer, and return (train, held out).

    With `phrases`, rows are overlapping parts of sentences, as in SST-2's training split. Only long
    ones are then held out, and the rows that share four words in a row with them are dropped,
    unless that would leave too few.
    """
    count = min(count, int(MOST_HELD_OUT * len(examples)))
    long = [each for each in examples if phrases and len(_words(each)) >= _SENTENCE_WORDS]
    if 0 < count <= len(long):
        held, sizes = long[-count:], range(1, _SHARED_WORDS + 1)
        taken = {ngram for each in held for size in sizes for ngram in _ngrams(each, size)}
        train = [each for each in examples if taken.isdisjoint(_ngrams(each, _SHARED_WORDS))]
        if len(train) >= count:
            return train, held
    split = len(examples) - count
    return list(examples[:split]), list(examples[split:])


def _words(example: Example) -> list[str]:
    return example.texts[0].split()


def _ngrams(example: Example, size: int) -> Iterator[tuple[str, ...]]:
    """Yield every n-gram of `size` words, or the whole text if it is shorter."""
    words = _words(example)
    return (tuple(words[i : i + size]) for i in range(max(1, len(words) - size + 1)))
