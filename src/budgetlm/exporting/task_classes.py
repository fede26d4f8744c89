"""The class as which a fine-tuned model is written: a stock one if that has the very same head."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn

from budgetlm.data.tokenizer import special_ids
from budgetlm.errors import UserError
from budgetlm.evaluation.models.native import NativeBackbone
from budgetlm.evaluation.predictor import Predictor
from budgetlm.exporting.custom import CustomExport, remote_source
from budgetlm.exporting.remote.modeling_with_head import WithHeadConfig
from budgetlm.exporting.stock import stock_export
from budgetlm.exporting.task_head import SEQUENCE, TaskHead
from budgetlm.model.architecture import ModelSpec
from budgetlm.objective.language import LanguageObjective
from budgetlm.objective.masked import Masked

_WITH_HEAD = "modeling_with_head"


def write_model(folder: Path, predictor: Predictor, head: TaskHead) -> None:
    """Write the configuration, the weights and any code."""
    backbone: Any = predictor.model.backbone
    objective: LanguageObjective
    if isinstance(backbone, NativeBackbone):
        spec, objective = backbone.recipe.model, backbone.recipe.language_objective("export")
    elif backbone.model.config.model_type == "budgetlm":  # it was fine-tuned from an export
        config, objective = backbone.model.config, Masked()
        spec = ModelSpec.model_validate(config.encoder_spec | {"vocab_size": config.vocab_size})
        backbone = backbone.model
    else:
        if not _write_stock(folder, backbone.model, head):
            _write_with_head(folder, backbone.model, head)
        return
    weights = {f"encoder.{key}": w for key, w in backbone.encoder.state_dict().items()}
    parts = spec, objective, weights, special_ids(predictor.adapter.tokenizer)
    if not (
        (stock := stock_export(*parts)) and _write_stock(folder, stock.build().base_model, head)
    ):
        is_last = spec.causal and head.pooling == "first"
        _write_ours(
            folder, CustomExport(*parts), head._replace(pooling="last") if is_last else head
        )


@torch.no_grad()
def _write_stock(folder: Path, encoder: Any, head: TaskHead) -> bool:
    """Put the head's layers where the stock class has new ones, and see whether it is the same."""
    config, auto = copy.deepcopy(encoder.config), getattr(transformers, f"AutoModelFor{head.task}")
    if type(config) not in auto._model_mapping:
        return False
    config.update(head.labels)
    if hasattr(config, "pooler_hidden_act"):  # DeBERTa's
        config.pooler_hidden_act = "tanh"
    model = auto.from_config(config, dtype=torch.float32).eval()
    model.base_model.load_state_dict(encoder.state_dict(), strict=False)
    new = {
        name: module.weight.shape
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and (not name.startswith(f"{model.base_model_prefix}.") or "pooler" in name.split("."))
    }
    if list(new.values()) != [weight.shape for weight, _ in head.layers]:
        return False
    model.load_state_dict(head.named(list(new)), strict=False)
    ids = torch.arange(5, 11)[None]
    if not torch.allclose(model(ids).logits, _through(head, encoder.eval()(ids)[0]), 1e-5, 1e-6):
        return False
    model.save_pretrained(folder)
    return True


def _through(head: TaskHead, states: Tensor) -> Tensor:
    if head.task == SEQUENCE:
        pooled = states.mean(1) if head.pooling == "mean" else states[:, 0]
        states = nn.functional.linear(pooled, *head.layers[0]).tanh()
    return nn.functional.linear(states, *head.layers[-1])


def _write_ours(folder: Path, export: CustomExport, head: TaskHead) -> None:
    """The pretraining head is gone, so the classes that need it are not offered."""
    export.weights |= head.named()
    name, classes = f"BudgetLMFor{head.task}", export.config.auto_map
    kept = {auto: classes[auto] for auto in classes if not auto.endswith(("LM", "PreTraining"))}
    export.config.update(head.labels | head.shape | {"architectures": [name], "auto_map": kept})
    export.save(folder)


def _write_with_head(folder: Path, encoder: Any, head: TaskHead) -> None:
    settings = json.loads(encoder.config.to_json_string(use_diff=False))
    if settings.get("auto_map") and settings["model_type"] not in transformers.CONFIG_MAPPING:
        raise UserError(
            "This model's encoder brings its own code, and has no class with budgetlm's head. Use "
            "`budgetlm predict` for it, or fine-tune a model that transformers includes."
        )
    name = f"WithHeadFor{head.task}"
    classes = {"AutoConfig": WithHeadConfig.__name__, f"AutoModelFor{head.task}": name}
    WithHeadConfig(
        encoder_settings={k: v for k, v in settings.items() if k != "_name_or_path"},
        architectures=[name],
        auto_map={auto: f"{_WITH_HEAD}.{each}" for auto, each in classes.items()},
        pad_token_id=settings.get("pad_token_id"),
        dtype="float32",
        **head.labels | head.shape,
    ).save_pretrained(folder)
    weights = {f"model.{key}": w.clone() for key, w in encoder.state_dict().items()}
    save_file(weights | head.named(), folder / "model.safetensors", metadata={"format": "pt"})
    (folder / f"{_WITH_HEAD}.py").write_text(remote_source(_WITH_HEAD), encoding="utf-8")
