"""A run's folder, opened for reading."""

import shlex
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored
from budgetlm.model.encoder import LanguageModel
from budgetlm.recipe import Recipe
from budgetlm.runs.schema import Environment, Metric, Result, RunConfig

CONFIG = "run.json"
RECIPE = "recipe.json"
ENVIRONMENT = "env.json"
TOKENIZER = "tokenizer.json"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
WEIGHTS = "model.safetensors"
FIRST_WEIGHTS = "init.safetensors"
RESULT = "result.json"
LOGGERS = ("tensorboard", "wandb")
"""The loggers that `--logger` offers. Each writes into a folder of its own name."""


class Run:
    """A run's folder. Its files are read when they are first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def config(self) -> RunConfig:
        """The budget, seed, data and device that the run was given."""
        return read_stored(self.folder / CONFIG, RunConfig)

    @property
    def order(self) -> RunConfig:
        """The name that `config` had in 0.1."""
        return self.config

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe, with every size as it was chosen for this run."""
        return read_stored(self.folder / RECIPE, Recipe)

    @cached_property
    def environment(self) -> Environment:
        """The versions of the software that began the run."""
        return read_stored(self.folder / ENVIRONMENT, Environment)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the run's corpus."""
        return load_tokenizer(self.folder / TOKENIZER)

    @property
    def result(self) -> Result:
        """The outcome, as of the last time that training stopped."""
        if not (self.folder / RESULT).exists():
            raise self._unfinished()
        return read_stored(self.folder / RESULT, Result)

    def metrics(self) -> list[Metric]:
        """Read the loss curve and the events of `metrics.jsonl`."""
        path = self.folder / METRICS
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
            return [Metric.model_validate_json(line) for line in lines if line.strip()]
        except ValueError:
            raise UserError(f"{path} is damaged. Restore it from a copy.") from None

    def load_model(self, dropout: float | None = None) -> LanguageModel:
        """Load the finished model, on the CPU and in evaluation mode."""
        status = self.result.status
        if status == "diverged":
            raise UserError(f"{self.folder} diverged, so it has no model. Train with a lower rate.")
        if status != "finished":
            raise self._unfinished()
        recipe = self.recipe if dropout is None else self.recipe.with_model(dropout=dropout)
        model = recipe.objective.empty_model(recipe.model)
        self.load_weights(model, WEIGHTS)
        return model.eval()

    def load_weights(self, model: nn.Module, name: str) -> None:
        """Give a model the weights in one of the run's files."""
        try:
            model.load_state_dict(load_file(self.folder / name), assign=True)
        except (OSError, SafetensorError, RuntimeError):
            raise UserError(
                f"{self.folder / name} is missing, damaged or does not fit {RECIPE}. "
                "Restore both from a copy."
            ) from None

    def _unfinished(self) -> UserError:
        return UserError(
            f"{self.folder} has not finished. If it is not still training, carry on with: "
            f"budgetlm resume {shlex.quote(str(self.folder))}"
        )


def is_run(path: Path | str) -> bool:
    return (Path(path).expanduser() / CONFIG).is_file()


def load_run(path: Path | str) -> Run:
    """Open the folder that `train` wrote."""
    folder = Path(path).expanduser()
    if not is_run(folder):
        cause = f"it has no {CONFIG}" if folder.exists() else "it does not exist"
        raise UserError(f"{folder} is not a run: {cause}. Give the folder that `train` wrote.")
    return Run(folder)
