"""A model fine-tuned on a user's own task: its folder, and its predictions."""

import logging
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from budgetlm.data.readers.tables import MissingColumn, Skipped, read_table
from budgetlm.data.tokenizer import FILE_NAME, load_tokenizer
from budgetlm.errors import UserError, first_line
from budgetlm.evaluation.finetune.adapter import TaskAdapter
from budgetlm.evaluation.finetune.loop import read_outputs
from budgetlm.evaluation.kinds.pooled import ClassesAdapter, NumberAdapter
from budgetlm.evaluation.models.base import Backbone, TaskModel
from budgetlm.evaluation.models.native import NativeBackbone
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.io.files import read_stored, write_stored
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.spec import Count, Stored

log = logging.getLogger(__name__)

TASK, _HEAD, _ENCODER = "task.json", "head.safetensors", "encoder"


class SavedTask(Stored):
    key: str
    """Names the fine-tuning that made the model, so that a repeat can tell it is done."""
    encoder: Literal["budgetlm", "transformers"]
    segments: bool
    pad_id: int
    max_length: Count
    settings: Settings
    text_columns: list[str]
    classes: list[str]
    """Empty if the model predicts a number, which is `centre + scale * output`."""
    centre: float
    scale: float


@dataclass(frozen=True)
class Prediction:
    texts: tuple[str, ...]
    label: str | float
    probabilities: dict[str, float] | None
    """By class. None for a number."""
    line: int | None = None
    """Where the row stands in its table."""


def is_saved(folder: Path, key: str) -> bool:
    """Whether `folder` holds this very model. Anything else in it is refused, not replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return False
    if (folder / TASK).is_file() and read_stored(folder / TASK, SavedTask).key == key:
        return True
    raise UserError(f"{folder} already holds something else. Give --save a new or empty folder.")


def save(
    folder: Path,
    model: TaskModel,
    *,
    task: Task,
    adapter: TaskAdapter,
    settings: Settings,
    pad_id: int,
    key: str,
) -> None:
    description = SavedTask(
        key=key,
        encoder="budgetlm" if isinstance(model.backbone, NativeBackbone) else "transformers",
        segments=getattr(model.backbone, "segments", True),
        pad_id=pad_id,
        max_length=adapter.max_length,
        settings=settings,
        text_columns=list(task.text_columns),
        classes=list(task.classes),
        centre=adapter.centre if isinstance(adapter, NumberAdapter) else 0.0,
        scale=adapter.scale if isinstance(adapter, NumberAdapter) else 1.0,
    )
    folder = folder.resolve()
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        partial = Path(scratch) / "model"
        (partial / _ENCODER).mkdir(parents=True)
        model.backbone.save(partial / _ENCODER)
        save_model(model.head, str(partial / _HEAD))
        adapter.tokenizer.save(str(partial / FILE_NAME))
        write_stored(partial / TASK, description)
        if folder.is_dir():
            folder.rmdir()
        partial.rename(folder)


class Predictor:
    """A saved model, loaded once. Call it with texts, or with pairs of texts."""

    def __init__(
        self, folder: Path | str, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        folder = Path(folder).expanduser()
        if not (folder / TASK).is_file():
            raise UserError(
                f"{folder} is not a fine-tuned model: it has no {TASK}. "
                "`budgetlm eval MODEL --data TABLE --save DIR` makes one."
            )
        self.task = task = read_stored(folder / TASK, SavedTask)
        # In fp32 a row's answer does not depend on the rows that it is batched with.
        self.hardware = choose_hardware(device, "fp32")
        tokenizer = load_tokenizer(folder)
        self.adapter = (
            ClassesAdapter(tokenizer, task.max_length, len(task.classes))
            if task.classes
            else NumberAdapter(tokenizer, task.max_length, task.centre, task.scale)
        )
        try:
            backbone = _load_backbone(folder / _ENCODER, task, trust_remote_code)
            self.model = TaskModel(backbone, self.adapter, task.settings)
            load_model(self.model.head, folder / _HEAD)
        except (SafetensorError, OSError, RuntimeError) as error:
            cause = first_line(error)
            raise UserError(f"{folder} is damaged ({cause}). Restore it from a copy.") from None

    def __call__(self, texts: str | Sequence[str | Sequence[str]]) -> list[Prediction]:
        rows = [texts] if isinstance(texts, str) else texts
        return self._predict([(None, (row,) if isinstance(row, str) else row) for row in rows])

    def table(
        self, path: Path | str, text_columns: Sequence[str] = (), encoding: str = "utf-8"
    ) -> list[Prediction]:
        """One prediction for each row that has text, by default in the columns trained on."""
        skipped, rows = Skipped(), []
        wanted = text_columns or self.task.text_columns
        try:
            for row in read_table(path, wanted, encoding=encoding, skipped=skipped):
                if any(cell.strip() for cell in row.cells):
                    rows.append(row)
                else:
                    skipped.add(path, row.line, "it has no text")
        except MissingColumn as error:
            raise UserError(f"{error} Name the text's with --text-column.") from None
        if skipped.count:
            log.warning("%s", skipped)
        if not rows:
            raise UserError(f"{path} has no row with text in {' or '.join(wanted)}.")
        return self._predict(rows)

    def _predict(self, rows: Sequence[tuple[int | None, Sequence[str]]]) -> list[Prediction]:
        names, classes = self.task.text_columns, self.task.classes
        if any(len(texts) != len(names) for _, texts in rows):
            amount = "one text" if len(names) == 1 else "a pair of texts"
            raise UserError(f"This model reads {amount} at a time: {' and '.join(names)}.")
        examples = [Example(tuple(text.strip() for text in texts), None) for _, texts in rows]
        if not (items := self.adapter.encode(examples)):
            return []
        readings = read_outputs(
            self.model, self.adapter, items, pad_id=self.task.pad_id, hardware=self.hardware
        )
        if not math.isfinite(sum(sum(each) if classes else each for each in readings)):
            raise UserError("The model's outputs are not finite. Fine-tune it with a lower --lr.")
        answers = self.adapter.answers(examples, items, readings)
        return [
            Prediction(
                tuple(texts),
                classes[answer] if classes else answer,
                dict(zip(classes, reading, strict=True)) if classes else None,
                line,
            )
            for (line, texts), answer, reading in zip(rows, answers, readings, strict=True)
        ]


def predict(
    model: Path | str,
    texts: str | Sequence[str | Sequence[str]],
    *,
    device: str = "auto",
    trust_remote_code: bool = False,
) -> list[Prediction]:
    """What a model saved by `evaluate` says of each text, or of each pair of texts."""
    return Predictor(model, device=device, trust_remote_code=trust_remote_code)(texts)


def _load_backbone(folder: Path, task: SavedTask, trust_remote_code: bool) -> Backbone:
    if task.encoder == "budgetlm":
        return NativeBackbone.load(folder)
    from budgetlm.evaluation.models.hf import HFBackbone  # transformers is slow to import

    return HFBackbone.load(folder, task.segments, trust_remote_code)
