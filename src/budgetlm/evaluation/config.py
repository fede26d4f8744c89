"""The options of one evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from budgetlm.errors import UserError
from budgetlm.evaluation.results import EVALUATIONS
from budgetlm.io.paths import user_path
from budgetlm.recipe.files import Overrides
from budgetlm.runs import is_run

_PATHS = ("data", "validation", "out", "save", "archive")
CHECKPOINT_S = 600.0


@dataclass(frozen=True)
class LoopOptions:
    """How fine-tuning is carried out. None of it changes what is learnt, beyond rounding."""

    cuda_graphs: bool | None = None
    compile: bool | None = None
    checkpoint_s: float = CHECKPOINT_S


@dataclass(frozen=True)
class EvalConfig:
    """What was asked for. `budgetlm.evaluate` describes each option."""

    model: str | Path
    changes: Mapping[str, Any]
    """The settings that replace the protocol's."""
    suite: str | None = None
    tasks: str | Sequence[str] | None = None
    data: Path | None = None
    protocol: str | None = None
    untrained: bool = False
    overrides: Overrides = None
    tokenizer: str | Path | None = None
    validation: Path | None = None
    text_columns: Sequence[str] = ()
    label_column: str = "label"
    label_type: str = "auto"
    label_separator: str | None = None
    metric: str | None = None
    encoding: str = "utf-8"
    out: Path | None = None
    save: Path | None = None
    archive: Path | None = None
    submit: bool = False
    """Whether the scores are for the board, which takes none without an average."""
    device: str = "auto"
    precision: str = "auto"
    trust_remote_code: bool = False
    cuda_graphs: bool | None = None
    compile: bool | None = None
    checkpoint_seconds: float = CHECKPOINT_S

    @classmethod
    def of(cls, model: str | Path, options: Mapping[str, Any]) -> "EvalConfig":
        """Build it from keyword arguments. None means the default, and other keys are settings."""
        names = {field.name for field in fields(cls)} - {"model", "changes"}
        changes = {key: value for key, value in options.items() if value is not None}
        given = {key: changes.pop(key) for key in names & changes.keys()}
        given |= {key: user_path(given[key]) for key in _PATHS if key in given}
        if isinstance(given.get("text_columns"), str):
            given["text_columns"] = [given["text_columns"]]
        if changes.get("epochs") == 0:
            changes["seeds"] = 1  # with nothing to learn, every seed would score the same
        if "data" in given and not given["data"].exists():
            raise UserError(
                f"--data {given['data']} does not exist. Give a folder of tasks, or a table."
            )
        if not given.get("checkpoint_seconds", CHECKPOINT_S) > 0:
            raise UserError("--checkpoint-seconds must be more than 0.")
        return cls(model, changes, **given)

    @property
    def loop_options(self) -> LoopOptions:
        return LoopOptions(self.cuda_graphs, self.compile, self.checkpoint_seconds)

    @property
    def trains(self) -> bool:
        """False if a model that is already fine-tuned is scored as it is."""
        return self.changes.get("epochs") != 0

    @property
    def folder(self) -> Path:
        """The folder that the results go to."""
        home = user_path(self.model)
        return self.out or (home if is_run(home) else Path()) / EVALUATIONS
