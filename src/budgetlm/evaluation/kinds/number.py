"""Regression: a text, or a pair of texts, has a number to predict."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean, pstdev
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics.functional.regression import pearson_corrcoef, spearman_corrcoef

from budgetlm.evaluation import baselines
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.kinds.base import Metric, TaskKind, TransformersCall, Values, are_constant
from budgetlm.evaluation.kinds.pooled import PooledAdapter, require_outputs
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.custom_files import CustomRows, CustomTask
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task


class NumberAdapter(PooledAdapter):
    """Learns `(label - centre) / scale` by its squared error."""

    def target(self, label: Any) -> np.ndarray:
        return np.array((label - self.fitted["centre"]) / self.fitted["scale"], dtype=np.float32)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return F.mse_loss(outputs[:, 0], batch.targets)

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return outputs[:, 0].tolist()

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        centre, scale = self.fitted["centre"], self.fitted["scale"]
        return [centre + scale * reading for reading in self.by_example(items, readings)]


def _correlation(
    function: Callable[[Tensor, Tensor], Tensor], predictions: Values, references: Values
) -> float:
    pair = torch.tensor([list(predictions), list(references)], dtype=torch.float64)
    if len(references) < 2 or are_constant(pair[0].tolist()) or not pair[1].std() > 0:
        return 0.0
    # torchmetrics takes a small variance for none, so the scale is removed first.
    pair = (pair - pair.mean(1, keepdim=True)) / pair.std(1, keepdim=True)
    return float(function(pair[0], pair[1]))


class NumberKind(TaskKind):
    """A label is a finite number."""

    name = "number"
    adapter = NumberAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "pearson": partial(_correlation, pearson_corrcoef),
        "spearman": partial(_correlation, spearman_corrcoef),
    }
    value_types = (float, float)
    custom_metrics = ("pearson", "spearman")
    transformers_class = "AutoModelForSequenceClassification"

    def read_custom(self, source: CustomTask) -> CustomRows:
        return source.labelled(source.label_column_values.as_numbers())

    def describe_labels(
        self, task: Task, train: Sequence[Example], scored: Sequence[Example]
    ) -> str:
        labels = [example.label for example in (*train, *scored)]
        return f"numbers from {min(labels):g} to {max(labels):g}"

    def fit(self, task: Task, train: Sequence[Example], settings: Settings) -> dict[str, Any]:
        # A user's numbers may be of any size, so they are standardised whatever the protocol.
        if train and (settings.standardise or task.is_custom):
            labels = [example.label for example in train]
            return {"centre": fmean(labels), "scale": pstdev(labels) or 1.0}
        return {"centre": 0.0, "scale": 1.0}

    def wrap_transformers(self, model: Any, task: Task) -> TransformersCall:
        require_outputs(model, task, 1)
        return lambda inputs, items: model(**inputs).logits

    def is_collapsed(self, predictions: Values) -> bool:
        return are_constant(predictions)

    def tfidf_answers(self, train: Sequence[Example], scored: Sequence[Example]) -> Values | None:
        from sklearn.linear_model import Ridge  # slow to import

        return baselines.tfidf_answers(Ridge(), train, scored)
