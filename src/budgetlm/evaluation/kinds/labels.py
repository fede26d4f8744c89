"""Multi-label classification: a text has any number of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from budgetlm.evaluation import baselines
from budgetlm.evaluation.breakdown import Tally, macro_f1, micro_f1, tally_sets
from budgetlm.evaluation.finetune.adapter import Labelled
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.kinds.base import Metric, TaskKind, Values
from budgetlm.evaluation.kinds.pooled import PooledAdapter
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.labels import counts_text
from budgetlm.evaluation.tasks.suites import Task

THRESHOLD = 0.5
MOST_WEIGHT = 100.0


class LabelsAdapter(PooledAdapter):
    """Learns one sigmoid for each label. A target is the 0s and 1s, and then their weights."""

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def target(self, label: Any) -> np.ndarray:
        present = np.isin(np.arange(self.outputs), label or ())
        weights = np.where(present, self.fitted.get("weights", 1.0), 1.0)
        return np.concatenate([present, weights]).astype(np.float32)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        present, weights = batch.targets.chunk(2, dim=1)
        return F.binary_cross_entropy_with_logits(outputs, present, weights)

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return outputs.sigmoid().tolist()

    def join(self, readings: np.ndarray) -> Any:
        """A text has a label if any of its windows has."""
        return readings.max(0).tolist()

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        joined = self.by_example(items, readings)
        return [tuple(np.flatnonzero(np.array(each) > THRESHOLD).tolist()) for each in joined]

    def predictions(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Labelled]:
        found = (dict(zip(self.classes, p, strict=True)) for p in self.by_example(items, readings))
        return [([name for name, p in each.items() if p > THRESHOLD], each) for each in found]


def _exact_match(predictions: Values, references: Values) -> float:
    return sum(set(p) == set(r) for p, r in zip(predictions, references, strict=True)) / len(
        references
    )


class LabelsKind(TaskKind):
    """A label is the sorted indexes of the classes that apply."""

    name = "labels"
    adapter = LabelsAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "micro_f1": lambda *pair: micro_f1(tally_sets(*pair)),
        "macro_f1": lambda *pair: macro_f1(tally_sets(*pair)),
        "exact_match": _exact_match,
    }
    value_types = (list[int], list[int])
    custom_metrics = ("micro_f1", "macro_f1", "exact_match")
    takes_class_weights = True

    def read_custom(self, source: CustomTask) -> CustomRows | None:
        asked = source.label_type == self.name or source.label_separator is not None
        return source.with_label_lists() if asked or source.has_label_lists else None

    def stratum(self, example: Example) -> Any:
        return min(2, len(example.label))

    def describe_labels(
        self, task: Task, train: Sequence[Example], scored: Sequence[Example]
    ) -> str:
        rows = [example.label for example in (*train, *scored)]
        counts = Counter(task.classes[index] for label in rows for index in label)
        without = f"; {count:,} rows have none" if (count := rows.count(())) else ""
        return f"any number of {len(counts)} labels: {counts_text(counts)}{without}"

    def fit(self, task: Task, train: Sequence[Example], settings: Settings) -> dict[str, Any]:
        if not settings.class_weights:
            return {}
        counts = Counter(index for example in train for index in example.label)
        odds = ((len(train) - counts[n]) / max(1, counts[n]) for n in range(len(task.classes)))
        return {"weights": [min(MOST_WEIGHT, max(1.0, each)) for each in odds]}

    def tally(self, task: Task, predictions: Values, references: Values) -> Tally:
        named = (
            [[task.classes[n] for n in row] for row in each] for each in (predictions, references)
        )
        return tally_sets(*named)

    def majority_answers(
        self, train: Sequence[Example], scored: Sequence[Example]
    ) -> Values | None:
        return baselines.majority_answers(train, scored)

    def custom_tfidf_answers(
        self, train: Sequence[Example], scored: Sequence[Example], weighted: bool
    ) -> Values | None:
        if (features := baselines.tfidf_features(train, scored)) is None:
            return None
        answers: list[tuple[int, ...]] = [()] * len(scored)
        for index in sorted({index for example in train for index in example.label}):
            has = [index in example.label for example in train]
            if not all(has):
                has = baselines.linear_svm(weighted).fit(features[0], has).predict(features[1])
            else:
                has = [True] * len(scored)
            answers = [(*row, index) if yes else row for row, yes in zip(answers, has, strict=True)]
        return answers
