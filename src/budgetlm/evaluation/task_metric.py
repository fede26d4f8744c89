"""Each task's metrics as an `evaluate.Metric` that needs no download."""

from typing import Any, get_args

import evaluate
from datasets import Features, List, Value

from budgetlm.evaluation.tasks.suites import find_suite

_DTYPES = {int: "int64", float: "float64", str: "string"}


class TaskMetric(evaluate.Metric):
    """A task's metrics, out of 100: `TaskMetric("mrpc").compute(predictions=..., references=...)`.

    SQuAD and ReCoRD take an answer and a list of accepted answers for each row, COGS takes two
    logical forms, and MultiRC also takes `groups`, the question that each row belongs to. The
    probes take lists of tags. BLiMP takes the first sentence's score less the second's, and the
    index of the acceptable one.
    """

    def __init__(self, task: str, suite: str = "glue", **options: Any) -> None:
        (self.task,) = find_suite(suite).select([task])
        super().__init__(config_name=f"{suite}-{task}", **{"keep_in_memory": True, **options})

    def _info(self) -> evaluate.MetricInfo:
        predictions, references = map(_feature, self.task.kind.value_types)
        features = {"predictions": predictions, "references": references}
        if any(name in self.task.kind.grouped_metrics for name in self.task.metrics):
            features["groups"] = Value("string")
        return evaluate.MetricInfo(
            description=f"{', '.join(self.task.metrics)} for {self.task.name}, out of 100.",
            citation="",
            features=Features(features),
        )

    def _compute(self, predictions: Any, references: Any, groups: Any = None) -> dict[str, float]:
        task = self.task
        return task.kind.compute(task.metrics, list(predictions), list(references), groups)


def _feature(value_type: Any) -> Any:
    """Translate `int`, `float`, `str` or a list of one of them into a feature of `datasets`."""
    inner = get_args(value_type)
    return List(_feature(inner[0])) if inner else Value(_DTYPES[value_type])
