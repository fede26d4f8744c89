"""Classification: a text, or a pair of texts, belongs to one of several classes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from budgetlm.evaluation import baselines
from budgetlm.evaluation.breakdown import Tally, tally_classes
from budgetlm.evaluation.finetune.adapter import Labelled
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.kinds.base import GroupedMetric, Metric, TaskKind, TransformersCall, Values
from budgetlm.evaluation.kinds.pooled import PooledAdapter, require_outputs
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.labels import counts_text
from budgetlm.evaluation.tasks.suites import Task

log = logging.getLogger(__name__)

_CLASSES_NAMED = 12


class ClassesAdapter(PooledAdapter):
    """Learns a softmax over the classes by cross-entropy."""

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def target(self, label: Any) -> np.ndarray:
        """With class weights, it is the class and its weight."""
        if weights := self.fitted.get("weights"):
            return np.array([label, weights[label]], dtype=np.float32)
        return super().target(label)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        if batch.targets.ndim == 1:
            return F.cross_entropy(outputs.view(len(batch.targets), -1), batch.targets)
        labels, weights = batch.targets.unbind(1)
        return (F.cross_entropy(outputs, labels.long(), reduction="none") * weights).mean()

    def join(self, readings: np.ndarray) -> Any:
        """Weigh each window by the odds of its best class, so that one sure window decides."""
        best = readings.max(1).clip(max=1 - 1e-6)
        return np.average(readings, axis=0, weights=best / (1 - best)).tolist()

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return outputs.view(len(batch.targets), -1).softmax(1).tolist()

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        return np.argmax(self.by_example(items, readings), axis=1).tolist()

    def predictions(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Labelled]:
        answers = self.answers(examples, items, readings)
        return [
            (self.classes[answer], dict(zip(self.classes, reading, strict=True)))
            for answer, reading in zip(answers, self.by_example(items, readings), strict=True)
        ]


def _confusion(predictions: Values, references: Values) -> Tensor:
    """Count the rows, with references down and predictions across."""
    pair = torch.tensor([list(predictions), list(references)])
    classes = max(2, int(pair.max()) + 1)
    return multiclass_confusion_matrix(pair[0], pair[1], classes).double()


def _accuracy(predictions: Values, references: Values) -> float:
    return float(_confusion(predictions, references).trace()) / len(references)


def _f1_by_class(predictions: Values, references: Values) -> Tensor:
    """Return each class's F1, which is NaN for one that is neither predicted nor present."""
    counts = _confusion(predictions, references)
    return 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))


def _f1(predictions: Values, references: Values) -> float:
    return float(_f1_by_class(predictions, references)[1].nan_to_num())


def _macro_f1(predictions: Values, references: Values) -> float:
    return float(_f1_by_class(predictions, references).nanmean())


def _matthews(predictions: Values, references: Values) -> float:
    # torchmetrics' own version gives constant predictions a score other than zero.
    counts = _confusion(predictions, references)
    total, predicted, actual = counts.sum(), counts.sum(0), counts.sum(1)
    spread = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)
    return float((counts.trace() * total - predicted @ actual) / spread.sqrt()) if spread else 0.0


def _group_match(predictions: Values, references: Values, groups: Values) -> float:
    """Return the share of groups, such as MultiRC's questions, in which every row is right."""
    right: dict[Any, bool] = defaultdict(lambda: True)
    for prediction, reference, group in zip(predictions, references, groups, strict=True):
        right[group] &= prediction == reference
    return fmean(right.values())


class ClassesKind(TaskKind):
    """A label is the index of one of the task's classes."""

    name = "classes"
    adapter = ClassesAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "accuracy": _accuracy,
        "f1": _f1,
        "macro_f1": _macro_f1,
        "matthews": _matthews,
    }
    grouped_metrics: ClassVar[Mapping[str, GroupedMetric]] = {"group_match": _group_match}
    custom_metrics = ("accuracy", "macro_f1", "matthews")
    takes_class_weights = True
    transformers_class = "AutoModelForSequenceClassification"

    def read_custom(self, source: CustomTask) -> CustomRows | None:
        column = source.label_column_values
        labels = column.as_classes() if source.label_type == self.name else column.guess_classes()
        return None if labels is None else source.labelled(labels)

    def stratum(self, example: Example) -> Any:
        return example.label

    def describe_labels(
        self, task: Task, train: Sequence[Example], scored: Sequence[Example]
    ) -> str:
        counts = Counter(example.label for example in (*train, *scored))
        names = [repr(name[:40]) for name in task.classes]
        if train and (unseen := sorted(counts.keys() - {each.label for each in train})):
            missed = ", ".join(names[label] for label in unseen[:_CLASSES_NAMED])
            log.warning("No training row has the label %s, so those rows will be missed.", missed)
        named = {task.classes[label]: count for label, count in counts.items()}
        return f"{len(counts)} classes: {counts_text(named)}"

    def fit(self, task: Task, train: Sequence[Example], settings: Settings) -> dict[str, Any]:
        if not (settings.class_weights and train):
            return {}
        counts = Counter(example.label for example in train)
        even = len(train) / len(counts)
        return {"weights": [even / max(1, counts[label]) for label in range(len(task.classes))]}

    def tally(self, task: Task, predictions: Values, references: Values) -> Tally:
        named = ([task.classes[label] for label in each] for each in (predictions, references))
        return tally_classes(*named)

    def wrap_transformers(self, model: Any, task: Task) -> TransformersCall:
        order = _label_order(model, task)
        return lambda inputs, items: model(**inputs).logits[:, order]

    def majority_answers(
        self, train: Sequence[Example], scored: Sequence[Example]
    ) -> Values | None:
        return baselines.majority_answers(train, scored)

    def tfidf_answers(self, train: Sequence[Example], scored: Sequence[Example]) -> Values | None:
        from sklearn.linear_model import LogisticRegression  # slow to import

        return baselines.tfidf_answers(LogisticRegression(max_iter=1000), train, scored)

    def custom_tfidf_answers(
        self, train: Sequence[Example], scored: Sequence[Example], weighted: bool
    ) -> Values | None:
        return baselines.tfidf_answers(baselines.linear_svm(weighted), train, scored)


def _label_order(model: Any, task: Task) -> list[int]:
    """Find the model's output for each of the task's classes. MNLI models differ in their order."""
    config = model.config
    names = [str(config.id2label[index]).casefold() for index in range(config.num_labels)]
    wanted = [name.casefold() for name in task.classes]
    if set(wanted) <= set(names) and (task.is_custom or len(wanted) == len(names)):
        return [names.index(name) for name in wanted]
    require_outputs(model, task, len(wanted))
    pairs = ", ".join(f"{a} as {b}" for a, b in zip(names, task.classes, strict=True))
    log.warning("The model's labels are not named as %s's. Taking %s.", task.name, pairs)
    return list(range(len(names)))
