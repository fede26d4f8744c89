"""The transformers classes that some recipes equal exactly, and our weights under their names."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
import transformers
from torch import Tensor

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.assembly import assemble
from budgetlm.model.component import every_key
from budgetlm.model.embedding import Lookup
from budgetlm.model.ffn import Dense, Gated
from budgetlm.model.head import Tied
from budgetlm.model.mixer import Attention
from budgetlm.model.position import Learned, Rotary
from budgetlm.model.residual import Post, Pre
from budgetlm.model.site import Init
from budgetlm.model.stack import Sequential
from budgetlm.objective.language import LanguageObjective
from budgetlm.spec import Spec

Weights = Mapping[str, Tensor]
Slots = dict[str, tuple[Spec, list[str]]]
"""Each slot's canonical component, and its free keys.

A key is free if the class's configuration has it too, or if it changes no output.
"""

_FREE_KEYS = (
    *("depth", "ffn_width", "heads", "head_dim", "vocab_size"),
    *("length", "long_length", "bias", "dropout"),
)
_SHARED_SLOTS: Slots = {
    "init": (Init(), ["std", "fan_in", "zero_outputs"]),
    "mixer": (Attention(), ["qk_centre"]),
    "stack": (Sequential(), ["sparse_last"]),
    "head": (Tied(transform=True), ["bias"]),
}
_BERT_SLOTS: Slots = {
    **_SHARED_SLOTS,
    "embedding": (Lookup(), ["segments"]),
    "position": (Learned(), []),
    # BERT's head shares the blocks' activation, and ours is always GELU.
    "ffn": (Dense(activation="gelu"), []),
    "residual": (Post(), ["eps"]),
}
_MODERNBERT_SLOTS: Slots = {
    **_SHARED_SLOTS,
    "embedding": (Lookup(), []),
    "position": (Rotary(), ["base"]),
    "ffn": (Gated(), ["activation"]),
    "residual": (Pre(first_norm=False), ["eps"]),
}

# From the start of one of our names to the start of theirs, outside and inside a block.
_BERT = {
    "encoder.embedding.tokens": "bert.embeddings.word_embeddings",
    "encoder.embedding.segments": "bert.embeddings.token_type_embeddings",
    "encoder.embedding.norm": "bert.embeddings.LayerNorm",
    "encoder.position.vectors": "bert.embeddings.position_embeddings",
    "head.transform.0": "cls.predictions.transform.dense",
    "head.transform.2": "cls.predictions.transform.LayerNorm",
    "head": "cls.predictions",
    "mixer.query": "attention.self.query",
    "mixer.key": "attention.self.key",
    "mixer.value": "attention.self.value",
    "mixer.output": "attention.output.dense",
    "around_mixer.norm": "attention.output.LayerNorm",
    "ffn.up": "intermediate.dense",
    "ffn.down": "output.dense",
    "around_ffn.norm": "output.LayerNorm",
}
_MODERNBERT = {
    "encoder.embedding.tokens": "model.embeddings.tok_embeddings",
    "encoder.embedding.norm": "model.embeddings.norm",
    "encoder.final": "model.final_norm",
    "head.transform.0": "head.dense",
    "head.transform.2": "head.norm",
    "head": "decoder",
    "mixer.query_key_value": "attn.Wqkv",
    "mixer.output": "attn.Wo",
    "around_mixer.norm": "attn_norm",
    "ffn.up": "mlp.Wi",
    "ffn.down": "mlp.Wo",
    "around_ffn.norm": "mlp_norm",
}
_THEIRS = ("gelu", "linear", "relu", "relu2", "sigmoid", "silu")
"""The activations that transformers has, under our names."""
_NAME = re.compile(r"(?:encoder\.stack\.blocks\.(\d+)\.)?(.+)\.(weight|bias)")


class StockExport(NamedTuple):
    """The configuration and weights of a model that a transformers class equals."""

    architecture: str
    config: Any
    weights: dict[str, Tensor]
    """A parameter of theirs that is not here is tied, or is a bias or segment table of zeros."""
    logit_shift: float = 0.0
    """What was added to every logit, which changes no probability."""

    def save(self, folder: Path) -> None:
        self.build().save_pretrained(folder)

    def build(self) -> Any:
        model = getattr(transformers, self.architecture)(self.config)
        parameters = dict(model.named_parameters(remove_duplicate=False))
        with torch.no_grad():
            for parameter in parameters.values():
                parameter.zero_()
            for name, weight in self.weights.items():
                parameters[name].copy_(weight)
        return model


def stock_export(
    spec: ModelSpec, objective: LanguageObjective, weights: Weights, special: SpecialIds
) -> StockExport | None:
    """Convert the model to the transformers class that it equals, or return None if none does."""
    if type(objective).assemble is not assemble:
        return None
    sizes = {
        "vocab_size": spec.vocab_size,
        "hidden_size": spec.width,
        "intermediate_size": spec.ffn_width,
        "num_hidden_layers": spec.depth,
        "num_attention_heads": spec.heads,
        "max_position_embeddings": spec.longest,
        "pad_token_id": special.pad,
    }
    shift = 0.0
    if getattr(spec.head, "bias", None) == "unigram" and "head.bias" in weights:
        # transformers gives an added token a bias of 0, which would beat every log frequency.
        shift = -weights["head.bias"].median().item()
        weights = {**weights, "head.bias": weights["head.bias"] + shift}
    if _is_canonical(spec, _BERT_SLOTS):
        return _bert(spec, weights, sizes)._replace(logit_shift=shift)
    # transformers 4 can only give windows to a model whose first layer has none.
    plain = spec.model_copy(update={"window": 0, "global_every": 0}) if spec.global_every else spec
    if _is_canonical(plain, _MODERNBERT_SLOTS) and cast(Gated, spec.ffn).activation in _THEIRS:
        return _modernbert(spec, weights, sizes, special)._replace(logit_shift=shift)
    return None


def _is_canonical(spec: ModelSpec, slots: Slots) -> bool:
    """Compare a spec with the canonical one, which takes from it only the keys that are free.

    Every other key must have its default, so one that is added later is not stock until it is
    listed here.
    """
    canonical: dict[str, Any] = {key: getattr(spec, key) for key in _FREE_KEYS}
    canonical["width"] = spec.heads * spec.head_dim
    for slot, (component, free) in slots.items():
        own = dict(getattr(spec, slot))
        canonical[slot] = component.model_copy(update={key: own.get(key) for key in free})
    return every_key(spec) == every_key(ModelSpec.model_construct(**canonical))


def _bert(spec: ModelSpec, weights: Weights, sizes: dict[str, int]) -> StockExport:
    config = transformers.BertConfig(
        **sizes,
        layer_norm_eps=spec.residual.eps,
        hidden_dropout_prob=spec.dropout,
        attention_probs_dropout_prob=spec.dropout,
    )
    parted = dict(weights)
    for name in [name for name in weights if ".key_value." in name]:
        halves = parted.pop(name).chunk(2)
        for part, half in zip((".key.", ".value."), halves, strict=True):
            parted[name.replace(".key_value.", part)] = half
    renamed = dict(_renamed(parted, _BERT, "bert.encoder.layer"))
    return StockExport("BertForMaskedLM", config, renamed)


def _modernbert(
    spec: ModelSpec, weights: Weights, sizes: dict[str, int], special: SpecialIds
) -> StockExport:
    base = cast(Rotary, spec.position).base
    rotation = {"rope_type": "default", "rope_theta": base}
    config = transformers.ModernBertConfig(
        **sizes,
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), spec.bias),
        **dict.fromkeys(("embedding_dropout", "attention_dropout", "mlp_dropout"), spec.dropout),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep),
        hidden_activation=cast(Gated, spec.ffn).activation,
        norm_eps=spec.residual.eps,
        decoder_bias="head.bias" in weights,
        classifier_pooling="mean",
        layer_types=["sliding_attention" if each else "full_attention" for each in spec.windows],
        **({"local_attention": 2 * spec.window} if spec.window else {}),
        rope_parameters={"full_attention": rotation, "sliding_attention": dict(rotation)},
    )
    # transformers 4 reads these instead, and would silently take other values without them.
    config.global_attn_every_n_layers, config.global_rope_theta = spec.global_every or 1, base
    config.local_rope_theta = base
    joined = dict(weights)
    for name in [name for name in weights if ".query." in name]:
        parts = joined.pop(name), joined.pop(name.replace(".query.", ".key_value."))
        joined[name.replace(".query.", ".query_key_value.")] = torch.cat(parts)
    renamed = dict(_renamed(joined, _MODERNBERT, "model.layers"))
    return StockExport("ModernBertForMaskedLM", config, renamed)


def _renamed(weights: Weights, names: dict[str, str], blocks: str) -> Iterator[tuple[str, Tensor]]:
    for ours, weight in weights.items():
        found = _NAME.fullmatch(ours)
        assert found, ours
        layer, module, kind = found.groups()
        yield f"{f'{blocks}.{layer}.' if layer else ''}{names[module]}.{kind}", weight
