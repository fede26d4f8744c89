"""Tagging: each word has one of several tags, such as its part of speech."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

from budgetlm.evaluation.breakdown import Tally, macro_f1, tally_classes
from budgetlm.evaluation.kinds.base import Metric, Values
from budgetlm.evaluation.kinds.tagging import (
    TaggingAdapter,
    TaggingKind,
    tagged_rows,
    word_accuracy,
    words_of,
)
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.labels import counts_text
from budgetlm.evaluation.tasks.suites import Task

log = logging.getLogger(__name__)


def _tally(predictions: Values, references: Values) -> Tally:
    return tally_classes(words_of(predictions), words_of(references))


class WordTagsKind(TaggingKind):
    """A label is the name of each word's tag."""

    name = "tagging"
    adapter = TaggingAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "accuracy": word_accuracy,
        "macro_f1": lambda *pair: macro_f1(_tally(*pair)),
    }
    custom_metrics = ("accuracy", "macro_f1")

    def read_custom(self, source: CustomTask) -> CustomRows | None:
        if (files := source.tagged) is None:
            return None
        tags = sorted({tag for file in files for each in file.sentences for tag in each.tags})
        if source.label_type == "auto" and tags and all(map(str.isdecimal, tags)):
            log.warning(
                "The tags are numbers, so each word is scored alone. If they stand for entities, "
                "write their names, such as B-PER, to get entity F1 and whole spans."
            )
        return tagged_rows(files, tags)

    def describe_labels(
        self, task: Task, train: Sequence[Example], scored: Sequence[Example]
    ) -> str:
        counts = Counter(words_of([example.label for example in (*train, *scored)]))
        return f"{len(counts)} tags of words: {counts_text(counts)}"

    def tally(self, task: Task, predictions: Values, references: Values) -> Tally:
        return _tally(predictions, references)
