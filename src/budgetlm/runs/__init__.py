"""A run's folder, opened for reading."""

import logging
import shlex
import shutil
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored
from budgetlm.io.text import duration
from budgetlm.model.encoder import LanguageModel
from budgetlm.recipe import Recipe
from budgetlm.runs.checkpoints import newest_weights
from budgetlm.runs.schema import (
    Environment,
    Metric,
    Result,
    RunConfig,
    Snapshot,
    Status,
    TrainedSoFar,
)

log = logging.getLogger(__name__)

CONFIG = "run.json"
RECIPE = "recipe.json"
ENVIRONMENT = "env.json"
TOKENIZER = "tokenizer.json"
HF_TOKENIZER = "hf-tokenizer"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
WEIGHTS = "model.safetensors"
FIRST_WEIGHTS = "init.safetensors"
RESULT = "result.json"
SNAPSHOTS, SNAPSHOT = "snapshots", "snapshot.json"
LOGGERS = ("tensorboard", "wandb")
"""The loggers that `--logger` offers. Each writes into a folder of its own name."""


class Run:
    """A run's folder, or a snapshot's. Its files are read when they are first needed."""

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
        self.refuse_snapshot()
        if not (self.folder / RESULT).exists():
            raise UserError(
                f"{self.folder} has not finished. If it is not still training, carry on with: "
                f"budgetlm resume {shlex.quote(str(self.folder))}"
            )
        return read_stored(self.folder / RESULT, Result)

    @property
    def status(self) -> Status:
        """The status in `result`, or `interrupted` while there is none."""
        return self.result.status if (self.folder / RESULT).exists() else "interrupted"

    @property
    def unfinished(self) -> TrainedSoFar | None:
        """How far the model of `load_model` was trained, or None if it is the finished one."""
        return self._early[1] if self._early else None

    @property
    def trained_length(self) -> int:
        """The length of the longest sequences that the model of `load_model` was trained on."""
        if so_far := self.unfinished:
            is_long = self.recipe.is_long_at(so_far.progress)
        else:
            is_long = self.result.long_steps > 0
        return self.recipe.model.longest if is_long else self.recipe.model.length

    def copy_hf_tokenizer(self, folder: Path) -> None:
        """Copy the tokenizer that an adapted transformers model came with, if this run has one."""
        if (kept := self.folder / HF_TOKENIZER).is_dir():
            shutil.copytree(kept, folder / HF_TOKENIZER, dirs_exist_ok=True)

    def refuse_snapshot(self) -> None:
        """Raise UserError for a snapshot, which has a model but no result and no checkpoints."""
        if (self.folder / SNAPSHOT).exists():
            raise UserError(f"{self.folder} is a snapshot. Give the folder of the run itself.")

    def metrics(self) -> list[Metric]:
        """Read the loss curve and the events of `metrics.jsonl`."""
        path = self.folder / METRICS
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
            return [Metric.model_validate_json(line) for line in lines if line.strip()]
        except ValueError:
            raise UserError(f"{path} is damaged. Restore it from a copy.") from None

    def load_model(self, dropout: float | None = None) -> LanguageModel:
        """Load the model, on the CPU and in evaluation mode.

        An unfinished run gives the model of its newest checkpoint, with a warning. It stays the
        same for this `Run` while training goes on, so call `load_run` again for a newer one.
        """
        recipe = self.recipe if dropout is None else self.recipe.with_model(dropout=dropout)
        model = recipe.objective.empty_model(recipe.model)
        if self._early:
            copies = {key: weight.clone() for key, weight in self._early[0].items()}
            model.load_state_dict(copies, assign=True)
        else:
            self.load_weights(model, WEIGHTS)
        return model.eval()

    def load_weights(self, model: nn.Module, name: str) -> None:
        """Give a model the weights in one of the run's files."""
        try:
            model.load_state_dict(load_file(self.folder / name), assign=True)
        except (OSError, SafetensorError, RuntimeError):
            raise self._unfit(name) from None

    @cached_property
    def _early(self) -> tuple[dict[str, Tensor], TrainedSoFar] | None:
        """The weights of a snapshot or an unfinished run, in the form of finished ones."""
        if (status := self.status) == "diverged":
            raise UserError(f"{self.folder} diverged, so it has no model. Train with a lower rate.")
        if status == "finished":
            return None
        with torch.random.fork_rng(devices=[]):
            model = self.recipe.build_model()
        self.recipe.objective.before_training(model)
        if (self.folder / SNAPSHOT).exists():
            so_far = read_stored(self.folder / SNAPSHOT, Snapshot).taken
            self.load_weights(model, WEIGHTS)
            log.warning("%s is a snapshot of a run at %s.", self.folder, so_far)
        else:
            so_far = self._load_checkpoint(model)
            log.warning(
                "%s has not finished. Using its newest checkpoint, from %s.", self.folder, so_far
            )
        self.recipe.objective.after_training(model)
        return model.state_dict(), so_far

    def _load_checkpoint(self, model: nn.Module) -> TrainedSoFar:
        if (newest := newest_weights(self.folder / CHECKPOINTS, self.config.budget)) is None:
            raise UserError(
                f"{self.folder} has not finished, and has no checkpoint yet. If it is training, "
                f"wait: it saves one every {duration(self.config.checkpoint_s)}. If not, carry on "
                f"with: budgetlm resume {shlex.quote(str(self.folder))}"
            )
        weights, clock = newest
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            raise self._unfit(CHECKPOINTS) from None
        return TrainedSoFar.on(clock)

    def _unfit(self, name: str) -> UserError:
        return UserError(
            f"{self.folder / name} is missing, damaged or does not fit {RECIPE}. "
            "Restore both from a copy."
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
