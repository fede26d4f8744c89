"""Each task's metrics as an `evaluate.Metric` that needs no download."""

from typing import Any

import evaluate
from datasets import Features, List, Value

from budgetlm.evaluation import metrics
from budgetlm.evaluation.tasks.suites import find_suite

_TYPES = {
    "classes": (Value("int64"), Value("int64")),
    "choice": (Value("int64"), Value("int64")),
    "number": (Value("float64"), Value("float64")),
    "span": (Value("string"), List(Value("string"))),
    "tags": (Value("string"), Value("string")),
    "words": (List(Value("string")), List(Value("string"))),
    "pairs": (Value("float64"), Value("int64")),
}


class TaskMetric(evaluate.Metric):
    """`TaskMetric("mrpc").compute(predictions=..., references=...)`, out of 100.

    SQuAD and ReCoRD take an answer and a list of accepted answers for each row, COGS takes two
    logical forms, and MultiRC also takes `groups`, the question that each row belongs to. The
    probes take lists of tags. BLiMP takes the first sentence's score less the second's, and the
    index of the acceptable one.
    """

    def __init__(self, task: str, suite: str = "glue", **options: Any) -> None:
        (self.task,) = find_suite(suite).select([task])
        super().__init__(config_name=f"{suite}-{task}", **{"keep_in_memory": True, **options})

    def _info(self) -> evaluate.MetricInfo:
        predictions, references = _TYPES[self.task.kind]
        features = {"predictions": predictions, "references": references}
        if "group_match" in self.task.metrics:
            features["groups"] = Value("string")
        return evaluate.MetricInfo(
            description=f"{', '.join(self.task.metrics)} for {self.task.name}, out of 100.",
            citation="",
            features=Features(features),
        )

    def _compute(self, predictions: Any, references: Any, groups: Any = None) -> dict[str, float]:
        return metrics.compute(self.task.metrics, list(predictions), list(references), groups)
