"""Masked language modelling with a transformers model in place of budgetlm's own."""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from budgetlm.data.corpus import Corpus
from budgetlm.io.logs import quiet_transformers
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.counting import Params, on_meta_device, once_per_spec
from budgetlm.objective.adapted_model import AdaptedModel, config_of, dropout_rates, longest_input
from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.examples import Inputs
from budgetlm.objective.masked import Masking

MARKS = 2
"""The [CLS] and [SEP] that each sequence gains."""


class Adapted(Masking):
    """Masked language modelling with a transformers model. Only `train --init` sets this kind.

    Of the recipe's `model`, only `length`, `long_length` and `dropout` apply.
    """

    card_title: ClassVar[str] = "masked language model"

    kind: Literal["adapted"] = "adapted"
    config: str
    """The model's configuration, as JSON."""
    cls_id: Annotated[int, Field(ge=0)]
    """The token that the model expects before a text."""
    sep_id: Annotated[int, Field(ge=0)]
    """The token that the model expects after a text."""

    def check(self, spec: ModelSpec) -> None:
        super().check(spec)
        if self.candidates:
            raise ValueError(
                "a transformers model has no sampled softmax; drop objective.candidates"
            )
        if any(spec.windows):
            raise ValueError("a transformers model keeps its own attention; drop model.window")
        longest = longest_input(self.model_to_count(spec).masked_lm)
        if longest and spec.longest + MARKS > longest:
            key = "long_length" if spec.long_length else "length"
            raise ValueError(
                f"this model reads {longest} tokens, with its two marks; set model.{key} to "
                f"{longest - MARKS} or less"
            )

    def build_model(self, spec: ModelSpec) -> Any:
        import transformers  # slow to import

        with quiet_transformers():
            config = config_of(self.config)
            if spec.dropout != max((rates := dropout_rates(config)).values(), default=0.0):
                config.update(dict.fromkeys(rates, spec.dropout))
            masked_lm = transformers.AutoModelForMaskedLM.from_config(config, dtype=torch.float32)
        return AdaptedModel(masked_lm, self.cls_id, self.sep_id)

    def empty_model(self, spec: ModelSpec) -> Any:
        """Build it in memory, since its tables of positions are not among its stored weights."""
        with torch.random.fork_rng(devices=[]):
            return self.build_model(spec)

    @once_per_spec(most=4)
    def model_to_count(self, spec: ModelSpec, /) -> Any:
        config_of(self.config)  # imports the model's code, which may make tensors as it loads
        with on_meta_device():
            return self.build_model(spec)

    def count_params(self, spec: ModelSpec) -> Params:
        return ObjectiveKind.count_params(self, spec)

    def flops_per_token(self, spec: ModelSpec, batch_size: int) -> float:
        attention = 2 * spec.depth * spec.length * spec.width
        head = self.mean_rate * spec.vocab_size * spec.width
        return 6 * (self.count_params(spec).non_embedding + attention + head)

    def initialise(self, model: Any, corpus: Corpus) -> None:
        pass

    def before_training(self, model: Any) -> None:
        pass

    def after_training(self, model: Any) -> None:
        pass

    def token_tables(self, model: Any) -> list[Tensor]:
        return []

    def compile(self, model: Any) -> None:
        model.compile_layers()

    def infer(self, model: Any, batch: Inputs) -> None:
        model.masked_lm.base_model(input_ids=batch.examples.ids)
