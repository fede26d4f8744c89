"""A transformers model with the head that it was pretrained with, to score sentences."""

from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from budgetlm.errors import UserError
from budgetlm.io.hf_errors import loading
from budgetlm.model.site import pick
from budgetlm.objective.scorers import (
    CausalLikelihood,
    NothingReplaced,
    PseudoLikelihood,
    SentenceScorer,
)

_DETECTORS = ("ElectraForPreTraining", "FunnelForPreTraining")
_MAPPINGS = {
    "MaskedLM": "MODEL_FOR_MASKED_LM_MAPPING",
    "CausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "PreTraining": "MODEL_FOR_PRETRAINING_MAPPING",
}


def load_scorer(
    name: str, config: Any, tokenizer: Any, untrained: bool, trust: dict[str, bool]
) -> SentenceScorer:
    """Load a model with its pretraining head, or raise `UserError` if it was saved without."""
    head = _pretraining_head(config, tokenizer)
    auto, missing = getattr(transformers, f"AutoModelFor{head}"), []
    start_id = _first_known(tokenizer.bos_token_id, tokenizer.cls_token_id, tokenizer.eos_token_id)
    own_code = f"AutoModelFor{head}" in getattr(config, "auto_map", {})
    has_class = own_code or type(config) in getattr(transformers, _MAPPINGS[head])
    if has_class:
        with loading(name):
            if untrained:
                model = auto.from_config(config, dtype=torch.float32, **trust)
            else:
                model, report = auto.from_pretrained(
                    name, dtype=torch.float32, output_loading_info=True, **trust
                )
                missing = report["missing_keys"]
    if not has_class or missing or (head == "CausalLM" and start_id is None):
        raise UserError(
            f"{name} was saved without its pretraining head, so it cannot score sentences. Give "
            "the model that it was made from, or leave blimp out with --tasks."
        )
    if head == "MaskedLM":
        return PseudoLikelihood(model, partial(_logits_at, model), tokenizer.mask_token_id)
    if head == "CausalLM":
        return CausalLikelihood(model, partial(_logits, model), start_id)
    return NothingReplaced(model, partial(_logits, model))


def _pretraining_head(config: Any, tokenizer: Any) -> str:
    classes = config.architectures or []
    our_detector = config.model_type == "budgetlm" and "AutoModelForPreTraining" in config.auto_map
    if our_detector or any(name in _DETECTORS for name in classes):
        return "PreTraining"
    causal = any(name.endswith("ForCausalLM") for name in classes)
    return "CausalLM" if causal or tokenizer.mask_token_id is None else "MaskedLM"


def _first_known(*ids: int | None) -> Any:
    return next((each for each in ids if each is not None), None)


def _logits(model: Any, ids: Tensor) -> Tensor:
    return model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits


def _logits_at(model: Any, ids: Tensor, positions: Tensor) -> Tensor:
    """Return the logits at `positions` alone: the output matrix is most of a small model's work."""
    if (decoder := model.get_output_embeddings()) is None:
        return pick(_logits(model, ids), positions)
    with decoder.register_forward_pre_hook(lambda _, states: pick(states[0], positions)):
        logits = _logits(model, ids)
    # Some heads read the decoder's weights without calling it.
    return logits if logits.shape[1] == 1 else pick(logits, positions)
