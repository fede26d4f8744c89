"""Show time left, loss and speed: a live bar on a terminal, and plain lines elsewhere."""

import math
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.io.terminal import forgiving

REDRAW_S = 0.5
LINES = 20
LEAST_LINE_GAP_S, MOST_LINE_GAP_S = 1.0, 300.0
SMOOTHING = 0.05


class ProgressCallback(Callback):
    """Shows progress on stderr. The loss is a moving mean of what `training_step` returns."""

    def __init__(self, budget: BudgetCallback) -> None:
        self.budget = budget
        self._bar: Progress | None = None
        self._loss, self._losses = math.nan, 0
        self._shown_s = self._shown_progress = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._shown_s, self._shown_progress = self.budget.clock.elapsed_s, self.budget.progress
        console = Console(file=forgiving(sys.stderr))
        if trainer.is_global_zero and sys.stderr.isatty() and not console.is_dumb_terminal:
            columns = (BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}"))
            self._bar = Progress(*columns, console=console, auto_refresh=False)
            self._bar.update(self._bar.add_task("", total=1.0), completed=self.budget.progress)
            self._bar.start()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None and math.isfinite(loss := float(loss)):
            self._losses += 1
            weight = max(SMOOTHING, 1 / self._losses)
            self._loss = loss if weight == 1 else self._loss + weight * (loss - self._loss)
        gap_s = self.budget.clock.elapsed_s - self._shown_s
        moved = self.budget.progress - self._shown_progress >= 1 / LINES
        wait_s = REDRAW_S if self._bar else LEAST_LINE_GAP_S if moved else MOST_LINE_GAP_S
        if gap_s >= wait_s or trainer.should_stop:
            self._show()

    def _show(self) -> None:
        clock = self.budget.clock
        progress = 1.0 if self.budget.spent else self.budget.progress
        self._shown_s, self._shown_progress = clock.elapsed_s, progress
        facts = [f"{timedelta(seconds=round(clock.left_s))} left", f"step {clock.steps:,}"]
        if self._losses:
            facts.append(f"loss {self._loss:.3f}")
        if clock.tokens:
            facts.append(f"{clock.tokens_per_s:,.0f} tokens/s")
        if self._bar:
            self._bar.update(TaskID(0), completed=progress, description="  ".join(facts))
            self._bar.refresh()
        else:
            print(f"{progress:4.0%}", *facts, sep="  ", file=forgiving(sys.stderr))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)
