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
from budgetlm.objective.language import LanguageObjective

_REMOTE = "budgetlm.exporting.remote"
_TASK_HEADS = (
    *("SequenceClassification", "TokenClassification"),
    *("QuestionAnswering", "MultipleChoice"),
)


def language_head(spec: ModelSpec) -> str:
    """Name the transformers head that predicts tokens as this model does."""
    return "CausalLM" if spec.causal else "MaskedLM"


def remote_source(module: str) -> str:
    """Read one of the files that are copied into exports."""
    return (files(_REMOTE) / f"{module}.py").read_text("utf-8")


class CustomExport:
    """The code and weights of a model that no transformers class equals.

    Making one gathers the code, and refuses what cannot be copied. Only `save` writes anything.
    """

    def __init__(
        self,
        spec: ModelSpec,
        objective: LanguageObjective,
        weights: Mapping[str, Tensor],
        special: SpecialIds,
    ) -> None:
        self.architecture = f"BudgetLMFor{language_head(spec)}"
        self.weights = {
            f"model.{key}" if key.startswith("encoder.") else key: weight
            for key, weight in weights.items()
        }
        self.sources = {"layers_budgetlm.py": model_source(spec, type(objective).assemble)}
        self.sources["hooks_budgetlm.py"] = remote_source("hooks_budgetlm")
        auto_map = {}
        for auto, path in (_auto_classes(spec) | objective.export_classes).items():
            package, module, name = path.rsplit(".", 2)
            self.sources[f"{module}.py"] = (files(package) / f"{module}.py").read_text("utf-8")
            auto_map[auto] = f"{module}.{name}"
        # Within a process, transformers gives equal configuration files the same model code.
        mark = f"\n\n# For the model code {content_hash(self.sources)}\n"
        self.sources["configuration_budgetlm.py"] += mark
        self.config = BudgetLMConfig(
            encoder_spec=every_key(spec),  # the copied code has no pydantic to fill in defaults
            vocab_size=spec.vocab_size,
            hidden_dropout_prob=spec.dropout,
            # Other libraries read the shape from these.
            hidden_size=spec.width,
            num_hidden_layers=spec.depth,
            num_attention_heads=spec.heads,
            max_position_embeddings=spec.longest,
            pad_token_id=special.pad,
            cls_token_id=special.cls,
            sep_token_id=special.sep,
            architectures=[self.architecture],
            auto_map=auto_map,
            use_cache=False,
            dtype="float32",
        )

    def save(self, folder: Path) -> None:
        for name, source in self.sources.items():
            (folder / name).write_text(source, encoding="utf-8")
        self.config.save_pretrained(folder)
        save_file(self.weights, folder / "model.safetensors", metadata={"format": "pt"})


def _auto_classes(spec: ModelSpec) -> dict[str, str]:
    modeling, heads = f"{_REMOTE}.modeling_budgetlm", [language_head(spec), *_TASK_HEADS]
    return {
        "AutoConfig": f"{_REMOTE}.configuration_budgetlm.BudgetLMConfig",
        "AutoModel": f"{modeling}.BudgetLMModel",
    } | {f"AutoModelFor{head}": f"{modeling}.BudgetLMFor{head}" for head in heads}
