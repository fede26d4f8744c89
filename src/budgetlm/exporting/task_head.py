"""A fine-tuned model's head, in the terms of transformers."""

from typing import Any, NamedTuple

from torch import Tensor

from budgetlm.errors import UserError
from budgetlm.evaluation.predictor import Predictor

SEQUENCE, TOKEN = "SequenceClassification", "TokenClassification"
_PROBLEMS = {
    "classes": (SEQUENCE, "single_label_classification"),
    "labels": (SEQUENCE, "multi_label_classification"),
    "number": (SEQUENCE, "regression"),
    "entities": (TOKEN, None),
    "tagging": (TOKEN, None),
}


class TaskHead(NamedTuple):
    task: str
    """The end of the class's name, after `For`."""
    layers: list[tuple[Tensor, Tensor]]
    """Each linear layer's weight and bias. If there are two, a tanh stands between them."""
    labels: dict[str, Any]
    """The keys of a configuration that say what the outputs mean."""
    pooling: str

    @classmethod
    def of(cls, predictor: Predictor) -> "TaskHead":
        saved, head = predictor.task, predictor.model.head
        if saved.kind_name not in _PROBLEMS:
            raise UserError(
                f"transformers has no head for a task of the kind {saved.kind_name}. Use "
                "`budgetlm predict` for this model."
            )
        task, problem = _PROBLEMS[saved.kind_name]
        weights = head.state_dict()
        layers = [(weights["dense.weight"], weights["dense.bias"])] if task == SEQUENCE else []
        # A regression's outputs were standardised. Now they are the numbers themselves.
        weight, bias = weights["out.weight"] * saved.scale, weights["out.bias"] * saved.scale
        names = saved.classes or ["value"]
        labels = {
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "problem_type": problem,
        }
        return cls(task, [*layers, (weight, bias + saved.centre)], labels, saved.settings.pooling)

    @property
    def pipeline(self) -> str:
        return "text-classification" if self.task == SEQUENCE else "token-classification"

    @property
    def shape(self) -> dict[str, Any]:
        """The keys with which budgetlm's own classes build this head."""
        width = len(self.layers[0][1]) if self.task == SEQUENCE else 0
        return {"classifier_pooling": self.pooling, "classifier_width": width}

    def named(self, modules: list[str] | None = None) -> dict[str, Tensor]:
        """Return the weights under the names of these layers, by default those of our classes."""
        ours = ["classifier.0", "classifier.2"] if self.task == SEQUENCE else ["classifier"]
        return {
            f"{module}.{kind}": weight
            for module, layer in zip(modules or ours, self.layers, strict=True)
            for kind, weight in zip(("weight", "bias"), layer, strict=True)
        }
