"""The configuration of an encoder that budgetlm trained (MIT licence)."""

import sys
from typing import Any

from transformers import PretrainedConfig


class BudgetLMConfig(PretrainedConfig):
    """`encoder_spec` is the `model` table of the recipe. The vocabulary and dropout override it.

    A sequence classifier reads the tokens' `mean`, or the `first` or `last` token, as
    `classifier_pooling` says. With a `classifier_width` it has a tanh layer, as BERT's has.
    """

    model_type = "budgetlm"

    def __init__(
        self,
        encoder_spec: dict[str, Any] | None = None,
        vocab_size: int = 0,
        hidden_dropout_prob: float = 0.0,
        classifier_pooling: str = "mean",
        classifier_width: int = 0,
        **options: Any,
    ) -> None:
        self.encoder_spec = encoder_spec
        self.vocab_size = vocab_size
        self.hidden_dropout_prob = hidden_dropout_prob
        self.classifier_pooling = classifier_pooling
        self.classifier_width = classifier_width
        super().__init__(**options)

    def to_dict(self) -> dict[str, Any]:
        """Also tell peft which layers to adapt. It calls this just before it looks that up."""
        if peft := sys.modules.get("peft.utils.constants"):
            targets = peft.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
            targets.setdefault(self.model_type, "all-linear")
        return super().to_dict()
