"""The format for each kind of task."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from tokenizers import Tokenizer

from budgetlm.evaluation.finetune.adapter import TaskAdapter
from budgetlm.evaluation.kinds.cogs_tags import CogsAdapter
from budgetlm.evaluation.kinds.pooled import ChoiceAdapter, ClassesAdapter, NumberAdapter
from budgetlm.evaluation.kinds.spans import SpanAdapter
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task


def format_for(
    task: Task, tokenizer: Tokenizer, max_length: int, train: Sequence[Example], standardise: bool
) -> TaskAdapter:
    match task.kind:
        case "classes":
            return ClassesAdapter(tokenizer, max_length, len(task.classes))
        case "number" if standardise and train:
            labels = [example.label for example in train]
            return NumberAdapter(tokenizer, max_length, fmean(labels), pstdev(labels) or 1.0)
        case "number":
            return NumberAdapter(tokenizer, max_length)
        case "choice":
            return ChoiceAdapter(tokenizer, max_length)
        case "span":
            return SpanAdapter(tokenizer, max_length)
        case "tags":
            return CogsAdapter(tokenizer, max_length, train)
    raise ValueError(f"{task.name} is not scored by fine-tuning.")
