"""The transformers classes that some recipes equal exactly, and our weights under their names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.model.architecture import ModelSpec

Weights = Mapping[str, Tensor]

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


class Stock(NamedTuple):
    config: Any
    weights: dict[str, Tensor]
    """A parameter of theirs that is not here is tied, or is a bias or segment table of zeros."""

    def model(self) -> Any:
        model = transformers.AutoModelForMaskedLM.from_config(self.config)
        parameters = dict(model.named_parameters(remove_duplicate=False))
        with torch.no_grad():
            for parameter in parameters.values():
                parameter.zero_()
            for name, weight in self.weights.items():
                parameters[name].copy_(weight)
        return model


def stock_equal(spec: ModelSpec, weights: Weights, special: SpecialIds) -> Stock | None:
    plain = spec.mixer.kind == "attention" and not spec.mixer.qk_norm and not spec.layers
    plain &= spec.heads * spec.head_dim == spec.width and spec.stack.kind == "sequential"
    plain &= (
        spec.embedding.kind == "lookup" and spec.embedding.norm and not spec.embedding.neighbours
    )
    plain &= not spec.embedding.align_pairs and not getattr(spec.embedding, "rescale", False)
    plain &= spec.head.kind == "tied" and spec.head.transform
    plain &= spec.residual.norm == "layer" and not spec.init.unit_tables
    if spec.causal or spec.generator or not plain:
        return None
    sizes = {
        "vocab_size": spec.vocab_size,
        "hidden_size": spec.width,
        "intermediate_size": spec.ffn_width,
        "num_hidden_layers": spec.depth,
        "num_attention_heads": spec.heads,
        "max_position_embeddings": spec.length,
        "pad_token_id": special.pad,
    }
    return _bert(spec, weights, sizes) or _modernbert(spec, weights, sizes, special)


def _bert(spec: ModelSpec, weights: Weights, sizes: dict[str, int]) -> Stock | None:
    if (spec.residual.kind, spec.position.kind) != ("post", "learned"):
        return None
    if spec.ffn.kind != "dense" or spec.ffn.activation != "gelu":
        return None  # BERT's head shares the blocks' activation, and ours is always GELU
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
    return Stock(config, dict(_renamed(parted, _BERT, "bert.encoder.layer")))


def _modernbert(
    spec: ModelSpec, weights: Weights, sizes: dict[str, int], special: SpecialIds
) -> Stock | None:
    if spec.residual.kind != "pre" or spec.position.kind != "rotary" or spec.ffn.kind != "gated":
        return None
    if spec.residual.first_norm or spec.embedding.segments or spec.ffn.activation not in _THEIRS:
        return None
    rotation = {"rope_type": "default", "rope_theta": spec.position.base}
    config = transformers.ModernBertConfig(
        **sizes,
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), spec.bias),
        **dict.fromkeys(("embedding_dropout", "attention_dropout", "mlp_dropout"), spec.dropout),
        **dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep),
        hidden_activation=spec.ffn.activation,
        norm_eps=spec.residual.eps,
        decoder_bias="head.bias" in weights,
        classifier_pooling="mean",
        layer_types=["full_attention"] * spec.depth,
        rope_parameters={"full_attention": rotation, "sliding_attention": dict(rotation)},
    )
    # transformers 4 reads these instead, and would silently take other values without them.
    config.global_attn_every_n_layers, config.global_rope_theta = 1, spec.position.base
    joined = dict(weights)
    for name in [name for name in weights if ".query." in name]:
        parts = joined.pop(name), joined.pop(name.replace(".query.", ".key_value."))
        joined[name.replace(".query.", ".query_key_value.")] = torch.cat(parts)
    return Stock(config, dict(_renamed(joined, _MODERNBERT, "model.layers")))


def _renamed(weights: Weights, names: dict[str, str], blocks: str) -> Iterator[tuple[str, Tensor]]:
    for ours, weight in weights.items():
        found = _NAME.fullmatch(ours)
        assert found, ours
        layer, module, kind = found.groups()
        yield f"{f'{blocks}.{layer}.' if layer else ''}{names[module]}.{kind}", weight
