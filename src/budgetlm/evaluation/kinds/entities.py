"""Named entities and chunks: runs of words that have a type."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

from budgetlm.errors import UserError
from budgetlm.evaluation.breakdown import NONE, Tally, macro_f1, micro_f1, precision, recall
from budgetlm.evaluation.kinds.base import Metric, Values
from budgetlm.evaluation.kinds.tagging import (
    TaggingAdapter,
    TaggingKind,
    Word,
    tagged_rows,
    word_accuracy,
)
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.entities import (
    OUTSIDE,
    as_iob2,
    entities_in,
    has_prefix,
    iob2_classes,
)
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.labels import counts_text
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.evaluation.tasks.tagged import TaggedFile


class EntitiesAdapter(TaggingAdapter):
    def continued(self, tag: str) -> str:
        return tag if tag == OUTSIDE else f"I{tag[1:]}"

    def spans(self, words: Sequence[Word]) -> Sequence[Word]:
        """Join each entity's words. Its probability is the mean of theirs."""
        runs = ((name, words[i:j]) for name, i, j in entities_in([word.tag for word in words]))
        return [
            Word(run[0].start, run[-1].end, name, fmean(word.probability for word in run))
            for name, run in runs
        ]


def _tally(predictions: Values, references: Values) -> Tally:
    """Pair the entities that have the very same words. Any other is paired with none."""
    pairs = Counter[tuple[str, str]]()
    for sentences in zip(references, predictions, strict=True):
        right, found = ({e[1:]: e.type for e in entities_in(tags)} for tags in sentences)
        pairs.update((right.get(span, NONE), found.get(span, NONE)) for span in right | found)
    return Tally(pairs, confuses=True)


class EntitiesKind(TaggingKind):
    """A label is each word's tag in the IOB2 scheme. Only a wholly right entity counts."""

    name = "entities"
    adapter = EntitiesAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "entity_f1": lambda *pair: micro_f1(_tally(*pair)),
        "precision": lambda *pair: precision(_tally(*pair)),
        "recall": lambda *pair: recall(_tally(*pair)),
        "macro_f1": lambda *pair: macro_f1(_tally(*pair)),
        "accuracy": word_accuracy,
    }
    custom_metrics = ("entity_f1", "precision", "recall", "macro_f1", "accuracy")

    def read_custom(self, source: CustomTask) -> CustomRows | None:
        if (files := source.tagged) is None:
            return None
        counts = Counter(tag for file in files for each in file.sentences for tag in each.tags)
        outside, prefixed = counts.pop(OUTSIDE, 0), sum(counts[t] for t in counts if has_prefix(t))
        if 2 * prefixed > counts.total():
            _require_prefixes(files)
        elif source.label_type == "auto" and outside <= counts.total():
            return None
        types = {entity.type for tag in counts for entity in entities_in([tag])}
        return tagged_rows(files, iob2_classes(types), as_iob2)

    def stratum(self, example: Example) -> bool:
        return any(tag != OUTSIDE for tag in example.label)

    def describe_labels(
        self, task: Task, train: Sequence[Example], scored: Sequence[Example]
    ) -> str:
        found = (entities_in(example.label) for example in (*train, *scored))
        if not (counts := Counter(entity.type for each in found for entity in each)):
            raise UserError(
                "Every word has the tag O, so there is no entity. Check --label-column."
            )
        return f"entities of {len(counts)} types: {counts_text(counts)}"

    def tally(self, task: Task, predictions: Values, references: Values) -> Tally:
        return _tally(predictions, references)


def _require_prefixes(files: Sequence[TaggedFile]) -> None:
    for path, sentences, _ in files:
        for line, words, tags in sentences:
            for word, tag in zip(words, tags, strict=True):
                if tag != OUTSIDE and not has_prefix(tag):
                    raise UserError(
                        f"{path}, the sentence at line {line}: {word[:40]!r} has the tag "
                        f"{tag[:40]!r}, which is neither the letter O nor like B-PER or I-PER. "
                        "Correct it, or add --label-type tagging to score each word alone."
                    )
