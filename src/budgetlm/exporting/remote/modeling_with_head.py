"""A transformers encoder under the head that budgetlm fine-tuned it with (MIT licence)."""

import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel, modeling_outputs
from transformers.loss import loss_utils
from transformers.utils import can_return_tuple


class WithHeadConfig(PretrainedConfig):
    """`encoder_settings` is the encoder's own configuration.

    A sequence classifier reads the tokens' `mean` or the `first` token, as `classifier_pooling`
    says, through a tanh layer of `classifier_width`.
    """

    model_type = "budgetlm_with_head"

    def __init__(
        self,
        encoder_settings: dict[str, Any] | None = None,
        classifier_pooling: str = "mean",
        classifier_width: int = 0,
        **options: Any,
    ) -> None:
        self.encoder_settings = encoder_settings
        self.classifier_pooling = classifier_pooling
        self.classifier_width = classifier_width
        super().__init__(**options)

    def to_dict(self) -> dict[str, Any]:
        """Also tell peft which layers to adapt. It calls this just before it looks that up."""
        if peft := sys.modules.get("peft.utils.constants"):
            targets = peft.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
            targets.setdefault(self.model_type, "all-linear")
        return super().to_dict()


class _WithHead(PreTrainedModel):
    config_class = WithHeadConfig
    base_model_prefix = "model"
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, config: WithHeadConfig) -> None:
        super().__init__(config)
        encoder = AutoConfig.for_model(**config.encoder_settings or {})
        eager = {"attn_implementation": "eager"} if config._attn_implementation == "eager" else {}
        self.model = AutoModel.from_config(encoder, dtype=torch.get_default_dtype(), **eager)
        self.classifier = self.new_classifier(encoder.hidden_size)
        self.post_init()

    def new_classifier(self, width: int) -> nn.Module:
        return nn.Linear(width, self.config.num_labels)

    def encode(self, **inputs: Any) -> tuple[Tensor, dict[str, Any]]:
        """Return the encoder's last states, and the rest of its output."""
        given = {name: value for name, value in inputs.items() if value is not None}
        found = self.model(**given | {"return_dict": True})
        return found[0], {"hidden_states": found.hidden_states, "attentions": found.attentions}


class WithHeadForSequenceClassification(_WithHead):
    def new_classifier(self, width: int) -> nn.Module:
        inner = self.config.classifier_width
        return nn.Sequential(nn.Linear(width, inner), nn.Tanh(), super().new_classifier(inner))

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        **options: Any,
    ) -> Any:
        options |= {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        states, inner = self.encode(input_ids=input_ids, **options)
        kept = torch.ones_like(states[..., 0]) if attention_mask is None else attention_mask
        kept = kept[:, :, None].to(states.dtype)
        mean = (states * kept).sum(1) / kept.sum(1).clamp(min=1)
        logits = self.classifier(mean if self.config.classifier_pooling == "mean" else states[:, 0])
        loss = None
        if labels is not None:
            loss = loss_utils.ForSequenceClassificationLoss(labels, logits, self.config)
        return modeling_outputs.SequenceClassifierOutput(loss, logits, **inner)


class WithHeadForTokenClassification(_WithHead):
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        **options: Any,
    ) -> Any:
        options |= {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        states, inner = self.encode(input_ids=input_ids, **options)
        logits, loss = self.classifier(states), None
        if labels is not None:
            loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        return modeling_outputs.TokenClassifierOutput(loss, logits, **inner)
