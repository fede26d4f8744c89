"""Checkpoints by the clock, which neither a crash nor a full disk can damage."""

import logging
import os
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from budgetlm.callbacks.budget import BudgetCallback, ends_step
from budgetlm.io.files import replacing
from budgetlm.runs.checkpoints import newest_checkpoint
from budgetlm.runtime.suspend import awake_s

__all__ = ["CheckpointCallback", "newest_checkpoint"]

log = logging.getLogger(__name__)

# A cautious guess for the first save: weights and two moments, to a slow disk.
COPIES_SAVED, DISK_BYTES_PER_S = 3, 1e8


class _AtomicIO(TorchCheckpointIO):
    """Writes atomically. Lightning's own writer does not if the temp folder is on another disk."""

    failure: str | None = None
    """Why the last save failed. It is not raised, since the other ranks wait at a barrier."""
    unflushed: ExitStack
    """Closing it waits for the disk, and gives the file its name."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        self.failure = None
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                with stack.enter_context(replacing(Path(path))).open("wb") as file:
                    torch.save(checkpoint, file)
                self.unflushed = stack.pop_all()
        except (OSError, RuntimeError) as error:  # torch wraps a failed write in RuntimeError
            cause = error if isinstance(error, OSError) else error.__context__
            self.failure = getattr(cause, "strerror", None) or str(error)


class CheckpointCallback(Callback):
    """Saves every `every_s` seconds and when training ends, and keeps its last `keep` files.

    List it last, so that it saves the other callbacks' state for the same step. Given `budget`,
    it starts no save that would overrun the deadline. Training goes on while the disk catches up.
    """

    def __init__(
        self,
        folder: os.PathLike[str] | str,
        every_s: float = 600.0,
        keep: int = 2,
        budget: BudgetCallback | None = None,
    ) -> None:
        self.every_s, self.keep, self.budget = every_s, keep, budget
        self.folder = folder
        self.save_s = 0.0
        """How long the next save is expected to take until it is on disk."""
        self._now = budget.clock.now if budget else awake_s
        self._io = _AtomicIO()
        self._steps = self._saved_steps = 0
        self._saved_at = 0.0
        # Only files on this list are ever deleted, so a damaged one that was passed over stays.
        self._written: list[str] = []
        self._flushing: threading.Thread | None = None

    @property
    def folder(self) -> Path:
        """The folder, which is looked up again for each save."""
        return Path(self._folder)

    @folder.setter
    def folder(self, folder: os.PathLike[str] | str) -> None:
        self._folder = folder

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        weights = sum(parameter.nbytes for parameter in pl_module.parameters())
        self.save_s = COPIES_SAVED * weights / DISK_BYTES_PER_S
        self._saved_at = self._now()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx):
            return
        self._steps += 1
        due = self._now() - self._saved_at >= self.every_s and not trainer.should_stop
        room = self.budget is None or self.budget.has_room(self.save_s)
        if trainer.strategy.broadcast(due and room):
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._wait()
        if trainer.strategy.broadcast(self._steps > self._saved_steps):
            self._save(trainer)
            self._wait()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._wait()

    def _wait(self) -> None:
        if self._flushing:
            self._flushing.join()

    def _save(self, trainer: Trainer) -> None:
        self._wait()
        began, stem = self._now(), f"step-{self._steps:08d}"
        while (path := self.folder / f"{stem}.ckpt").exists():
            stem += "_"
        self._written.append(path.name)
        usual, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, self._io
        try:
            trainer.save_checkpoint(path, weights_only=False)
        finally:
            trainer.strategy.checkpoint_io = usual
        self._saved_at = self._now()
        self.save_s = self._saved_at - began
        if self._io.failure:
            self._give_up(path, self._io.failure)
        elif trainer.is_global_zero:
            self._flushing = threading.Thread(target=self._flush, args=(path, self._steps))
            self._flushing.start()

    def _flush(self, path: Path, steps: int) -> None:
        began = time.monotonic()
        try:
            self._io.unflushed.close()
        except OSError as error:
            self._give_up(path, error.strerror)
            return
        self._saved_steps = steps
        old, self._written = self._written[: -self.keep], self._written[-self.keep :]
        for name in old:
            with suppress(FileNotFoundError):
                (self.folder / Path(name).name).unlink()
        self.save_s += time.monotonic() - began

    def _give_up(self, path: Path, cause: str | None) -> None:
        self._written.pop()
        log.warning("Could not save %s (%s). Earlier checkpoints stay.", path, cause)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "written": list(self._written)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._steps = self._saved_steps = state_dict["steps"]
        self._written = list(state_dict["written"])
