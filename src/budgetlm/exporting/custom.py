"""A transformers folder that brings its own model code."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.exporting.bundle import model_source
from budgetlm.exporting.remote.configuration_budgetlm import BudgetLMConfig
from budgetlm.io.files import content_hash
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.component import every_key

_TASK_HEADS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")


def own_head(spec: ModelSpec) -> str:
    return "CausalLM" if spec.causal else "MaskedLM"


def write_custom(
    folder: Path, spec: ModelSpec, weights: Mapping[str, Tensor], special: SpecialIds
) -> str:
    """Returns the name of its class."""
    architecture, heads = f"BudgetLMFor{own_head(spec)}", [own_head(spec), *_TASK_HEADS]
    if spec.generator:
        heads.append("PreTraining")
    sources = {"layers_budgetlm.py": model_source(spec)}
    for name in ("configuration_budgetlm.py", "modeling_budgetlm.py"):
        sources[name] = (files("budgetlm.exporting.remote") / name).read_text(encoding="utf-8")
    # Within a process, transformers gives equal configuration files the same model code.
    sources["configuration_budgetlm.py"] += f"\n\n# For the model code {content_hash(sources)}\n"
    for name, source in sources.items():
        (folder / name).write_text(source, encoding="utf-8")
    classes = {
        "AutoConfig": "configuration_budgetlm.BudgetLMConfig",
        "AutoModel": "modeling_budgetlm.BudgetLMModel",
    } | {f"AutoModelFor{head}": f"modeling_budgetlm.BudgetLMFor{head}" for head in heads}
    BudgetLMConfig(
        encoder_spec=every_key(spec),  # the copied code has no pydantic to fill in defaults
        vocab_size=spec.vocab_size,
        hidden_dropout_prob=spec.dropout,
        # Other libraries read the shape from these.
        hidden_size=spec.width,
        num_hidden_layers=spec.depth,
        num_attention_heads=spec.heads,
        max_position_embeddings=spec.length,
        pad_token_id=special.pad,
        cls_token_id=special.cls,
        sep_token_id=special.sep,
        architectures=[architecture],
        auto_map=classes,
        use_cache=False,
        dtype="float32",
    ).save_pretrained(folder)
    named = {"model." * key.startswith("encoder.") + key: w for key, w in weights.items()}
    save_file(named, folder / "model.safetensors", metadata={"format": "pt"})
    return architecture
