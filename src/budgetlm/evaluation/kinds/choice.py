"""Multiple choice: the first text is read beside each of the others, and the best pair wins."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from budgetlm.evaluation import baselines
from budgetlm.evaluation.finetune.adapter import as_sequence
from budgetlm.evaluation.finetune.batches import Item
from budgetlm.evaluation.kinds.base import TaskKind, TransformersCall, Values
from budgetlm.evaluation.kinds.classes import ClassesAdapter, ClassesKind
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task


class ChoiceAdapter(ClassesAdapter):
    """Gives each pair one logit, and learns a softmax over an example's pairs."""

    @property
    def outputs(self) -> int:
        return 1

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        pairs = [(e.texts[0], choice) for e in examples for choice in e.texts[1:]]
        sequences = map(as_sequence, self.tokenise(pairs))
        return [
            Item(index, tuple(next(sequences) for _ in e.texts[1:]), self.target(e.label or 0))
            for index, e in enumerate(examples)
        ]

    def is_cut(self, item: Item) -> bool:
        return len(item) == self.max_length


class ChoiceKind(TaskKind):
    """A label is the index of the right choice."""

    name = "choice"
    adapter = ChoiceAdapter
    metrics = ClassesKind.metrics
    transformers_class = "AutoModelForMultipleChoice"

    def wrap_transformers(self, model: Any, task: Task) -> TransformersCall:
        def call(inputs: dict[str, Tensor], items: int) -> Tensor:
            by_item = {key: value.unflatten(0, (items, -1)) for key, value in inputs.items()}
            return model(**by_item).logits

        return call

    def majority_answers(
        self, train: Sequence[Example], scored: Sequence[Example]
    ) -> Values | None:
        return baselines.majority_answers(train, scored)
