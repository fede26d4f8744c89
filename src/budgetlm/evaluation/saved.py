"""The folder that holds a model fine-tuned on a user's own task."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from budgetlm.data.tokenizer import FILE_NAME
from budgetlm.errors import UserError, first_line
from budgetlm.evaluation.finetune.adapter import TaskAdapter, TaskModel
from budgetlm.evaluation.models.base import Backbone
from budgetlm.evaluation.models.native import NativeBackbone
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.io.checksums import CHECKSUMS, checksums_of, read_checksums, write_checksums
from budgetlm.io.files import read_stored, write_stored, writing
from budgetlm.io.folders import refuse_moved
from budgetlm.spec import Count, Spec, Stored, unstored

TASK, _HEAD, _ENCODER = "task.json", "head.safetensors", "encoder"
_FILES = {TASK, _HEAD, _ENCODER, FILE_NAME, CHECKSUMS}
_AGAIN = "Restore it from a copy, or delete the model's folder and run its `eval --save` again."


class Record(Spec):
    """What the model was fine-tuned from, and how it scored."""

    started_from: str
    trained_rows: int
    scored_rows: int
    metrics: dict[str, float]
    collapsed: bool


class SavedTask(Stored):
    """The contents of `task.json`: all that is needed to rebuild the model and its adapter."""

    key: str
    """Identifies the fine-tuning that made the model, so that a repeat can tell it is done."""
    encoder: Literal["budgetlm", "transformers"]
    segments: bool
    pad_id: int
    max_length: Count
    settings: Settings
    text_columns: Annotated[list[str], Field(min_length=1)]
    classes: list[str]
    centre: float
    scale: float
    """A predicted number is `centre + scale * output`."""
    kind: Annotated[str | None, unstored(None)] = None
    """The kind of task. It is left out where `classes` implies it."""
    other_fitted: Annotated[dict[str, JsonValue], unstored({})] = Field(default={})
    """What `TaskKind.fit` returned besides `centre` and `scale`."""
    record: Annotated[Record | None, unstored(None)] = None

    @property
    def collapsed(self) -> bool:
        return self.record is not None and self.record.collapsed

    @property
    def kind_name(self) -> str:
        return self.kind or _implied_kind(bool(self.classes))

    @property
    def fitted(self) -> dict[str, Any]:
        return {"centre": self.centre, "scale": self.scale, **self.other_fitted}


def _implied_kind(has_classes: bool) -> str:
    """Return the kind that a `task.json` without that key stands for."""
    return "classes" if has_classes else "number"


def is_task_model(folder: Path) -> bool:
    return (folder / TASK).is_file()


def read_task(folder: Path) -> SavedTask:
    """Read a saved model's description, or say how to make such a model."""
    if not (folder / TASK).is_file():
        raise UserError(
            f"{folder} is not a fine-tuned model: it has no {TASK}. "
            "`budgetlm eval MODEL --data TABLE --save DIR` makes one."
        )
    task = read_stored(folder / TASK, SavedTask, _AGAIN)
    read_checksums(folder).verify(folder, TASK, _AGAIN)
    return task


def is_saved(folder: Path, key: str) -> bool:
    """Return whether `folder` holds this very model. Anything else there is refused, and kept.

    A collapsed model is the exception: the next attempt replaces it.
    """
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return False
    if (folder / TASK).is_file():
        if (task := read_task(folder)).key == key:
            read_checksums(folder).verify(folder, fix=_AGAIN)
            return True
        if task.collapsed and {path.name for path in folder.iterdir()} <= _FILES:
            return False
    raise UserError(f"{folder} already holds something else. Give --save a new or empty folder.")


def unused_folder(usual: Path, key: str) -> Path:
    """Return `usual`, or a name beside it if it holds a model that other code fine-tuned."""
    is_taken = (usual / TASK).is_file() and read_task(usual).key != key
    return usual.with_name(f"{usual.name}-{key[:8]}") if is_taken else usual


def save(
    folder: Path,
    model: TaskModel,
    *,
    task: Task,
    adapter: TaskAdapter,
    settings: Settings,
    pad_id: int,
    key: str,
    scratch: Path,
    record: Record | None = None,
) -> None:
    """Write the model in `scratch`, and then move it to a new or empty folder on that disk."""
    fitted = dict(adapter.fitted)
    centre, scale = fitted.pop("centre", 0.0), fitted.pop("scale", 1.0)
    description = SavedTask(
        key=key,
        encoder="budgetlm" if isinstance(model.backbone, NativeBackbone) else "transformers",
        segments=getattr(model.backbone, "segments", True),
        pad_id=pad_id,
        max_length=adapter.max_length,
        settings=settings,
        text_columns=list(task.text_columns),
        classes=list(task.classes),
        centre=centre,
        scale=scale,
        kind=None if task.kind_name == _implied_kind(bool(task.classes)) else task.kind_name,
        other_fitted=fitted,
        record=record,
    )
    folder = folder.resolve()
    with writing(folder):
        partial = scratch / "model"
        (partial / _ENCODER).mkdir(parents=True)
        model.backbone.save(partial / _ENCODER)
        save_model(model.head, str(partial / _HEAD))
        adapter.tokenizer.save(str(partial / FILE_NAME))
        write_stored(partial / TASK, description)
        write_checksums(partial, checksums_of(partial, _FILES), {})
        refuse_moved(folder)
        if (folder / TASK).is_file() and read_task(folder).collapsed:
            folder.rename(scratch / "collapsed")
        elif folder.is_dir():
            folder.rmdir()
        partial.rename(folder)


def load(folder: Path, task: SavedTask, adapter: TaskAdapter, trust_remote_code: bool) -> TaskModel:
    """Load the encoder and the head that `save` wrote."""
    read_checksums(folder).verify(folder, fix=_AGAIN)
    try:
        backbone = _load_backbone(folder / _ENCODER, task, trust_remote_code)
        model = TaskModel(backbone, adapter, task.settings)
        load_model(model.head, folder / _HEAD)
    except (SafetensorError, OSError, RuntimeError) as error:
        cause = first_line(error)
        raise UserError(f"{folder} is damaged ({cause}). {_AGAIN}") from None
    return model


def _load_backbone(folder: Path, task: SavedTask, trust_remote_code: bool) -> Backbone:
    if task.encoder == "budgetlm":
        return NativeBackbone.load(folder)
    from budgetlm.evaluation.models.hf import HFBackbone  # transformers is slow to import

    return HFBackbone.load(folder, task.segments, trust_remote_code)
