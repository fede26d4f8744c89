"""A transformers masked language model, behind the calls that budgetlm's own model answers."""

import json
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budgetlm.model.head.losses import IGNORED

_POSITIONS: ContextVar[Tensor | None] = ContextVar("positions", default=None)
"""Where the head is to run in this thread's pass, or None for everywhere."""
_CHOOSES_CODE = ("implementation", "auto_map", "custom_pipelines", "quantization", "name_or_path")


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out of a transformers configuration what names a path or chooses code to run."""
    return {
        key: value
        for key, value in settings.items()
        if not (key.startswith("_") or any(word in key for word in _CHOOSES_CODE))
    }


def config_of(text: str) -> Any:
    """Read a configuration, or raise ValueError if transformers has no such masked model."""
    import transformers  # slow to import

    try:
        config = transformers.AutoConfig.for_model(**plain_settings(json.loads(text)))
    except Exception as error:  # a configuration's own checks may raise anything
        raise ValueError("objective.config is no transformers configuration") from error
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise ValueError(
            f"transformers has no masked language model of the {config.model_type} type"
        )
    return config


def dropout_rates(config: Any) -> dict[str, float]:
    """Return a configuration's dropout rates, without those of a classifier."""
    return {
        key: value
        for key, value in config.to_dict().items()
        if ("dropout" in key or key.endswith("pdrop"))
        and type(value) in (int, float)
        and not key.startswith(("classifier", "seq_classif", "qa_", "summary"))
    }


def longest_input(model: Any) -> int | None:
    """Return the most tokens that a transformers model has positions for, if it has a limit."""
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa counts positions from just after its padding id
    return positions if positions > 0 else None


class AdaptedModel(nn.Module):
    """Holds the transformers model as `masked_lm`, and runs its head only where it is asked.

    Its state has each tied weight once, as safetensors needs.
    """

    def __init__(self, masked_lm: Any, cls_id: int, sep_id: int) -> None:
        super().__init__()
        self.masked_lm, self.cls_id, self.sep_id = masked_lm, cls_id, sep_id
        first = {weight: name for name, weight in self.named_parameters()}
        every = self.named_parameters(remove_duplicate=False)
        self.ties = {name: first[weight] for name, weight in every if name != first[weight]}
        masked_lm.base_model.register_forward_hook(_keep_positions)
        self.register_state_dict_post_hook(_drop_ties)
        self.register_load_state_dict_pre_hook(_add_ties)
        self.register_load_state_dict_post_hook(_tie)

    def forward(
        self, ids: Tensor, positions: Tensor, targets: Tensor, sample: None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the summed loss on packed sequences, with the marks that the model expects."""
        marked = F.pad(F.pad(ids, (1, 0), value=self.cls_id), (0, 1), value=self.sep_id)
        logits = self.logits(marked, positions + 1).flatten(0, 1).float()
        return F.cross_entropy(logits, targets.flatten(), ignore_index=IGNORED, reduction="sum"), []

    def logits(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return the logits over the vocabulary at `positions`, or at every position."""
        before = _POSITIONS.set(positions)
        try:
            return self.masked_lm(input_ids=ids).logits
        finally:
            _POSITIONS.reset(before)

    def compile_layers(self) -> None:
        torch.compiler.reset()
        lists = (part for part in self.masked_lm.modules() if isinstance(part, nn.ModuleList))
        for layer in max(lists, key=len, default=[]):
            layer.compile(dynamic=False)


def _keep_positions(encoder: nn.Module, inputs: Any, outputs: Any) -> None:
    if (positions := _POSITIONS.get()) is not None:
        outputs["last_hidden_state"] = outputs[0].take_along_dim(positions[..., None], 1)


def _drop_ties(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name in model.ties:
        del state[prefix + name]


def _add_ties(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    ties = model.ties.items()
    state |= {
        prefix + name: state[prefix + first] for name, first in ties if prefix + first in state
    }


def _tie(model: Any, _: Any) -> None:
    """Tie the weights again, since loading with `assign` gives each name a tensor of its own."""
    for name, first in model.ties.items():
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, model.get_parameter(first))
