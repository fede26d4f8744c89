"""A resolved recipe: everything about a run but its budget, seed, data and device."""

from typing import Any, Self

from pydantic import model_validator

from budgetlm.io.files import content_hash
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.counting import build_empty, training_flops_per_token
from budgetlm.objective import Masked, ObjectiveSpec
from budgetlm.optim import OptimSpec
from budgetlm.optim.schedules import BatchSpec, Schedule
from budgetlm.spec import Stored


class Recipe(Stored):
    name: str
    description: str = ""
    model: ModelSpec
    objective: ObjectiveSpec = Masked()
    optim: OptimSpec
    schedule: Schedule = Schedule()
    batch: BatchSpec

    @model_validator(mode="before")
    @classmethod
    def _follow_objective(cls, data: Any) -> Any:
        match data:
            case {"model": dict(model), "objective": {"kind": "causal"}}:
                return data | {"model": {"causal": True} | model}
            case {"model": dict(model), "objective": {"kind": "replaced"}}:
                return data | {"model": {"generator": {}} | model}
        return data

    @model_validator(mode="after")
    def _sees_what_it_may(self) -> Self:
        if self.model.causal != (wanted := self.objective.kind == "causal"):
            raise ValueError(
                f"the {self.objective.kind} objective needs model.causal = {str(wanted).lower()}; "
                "set that, or change objective.kind"
            )
        if (self.model.generator is None) == (self.objective.kind == "replaced"):
            raise ValueError(
                "model.generator and the replaced objective each need the other; change "
                "objective.kind, or start from a model of the same objective"
            )
        return self

    @model_validator(mode="after")
    def _head_can_sample(self) -> Self:
        if self.objective.candidates and not self.model.head.samples:
            raise ValueError(
                f"the {self.model.head.kind} head cannot train on a sampled softmax; set "
                "objective.candidates = 0"
            )
        return self

    @model_validator(mode="after")
    def _builds(self) -> Self:
        """A member refuses a site that it cannot work in by raising ValueError from `build`."""
        build_empty(self.model)
        return self

    @property
    def samples_softmax(self) -> bool:
        predictions = self.batch.size * self.objective.most(self.model.length)
        return self.objective.samples(predictions, self.model.vocab_size)

    @property
    def flops_per_token(self) -> float:
        """That training needs on average. A sampled softmax is taken to be `candidates` wide."""
        columns = self.objective.candidates if self.samples_softmax else None
        return training_flops_per_token(self.model, self.objective.mean_rate, columns)


def recipe_hash(data: dict[str, Any]) -> str:
    """The hash of a recipe's JSON, without the keys that cannot change what is learned."""
    kept = {key: data[key] for key in data if key not in ("schema", "name", "description")}
    kept["batch"] = {key: value for key, value in data["batch"].items() if key != "micro"}
    return content_hash(kept)
