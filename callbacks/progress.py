"""Show time left, loss and speed: a live bar on a terminal, and plain lines elsewhere."""

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.io.terminal import forgiving
from budgetlm.runs.outlook import Outlook, ago, time_of_day

log = logging.getLogger(__name__)

REDRAW_S = 0.5
LINES = 20
LEAST_LINE_GAP_S, MOST_LINE_GAP_S = 1.0, 300.0
SMOOTHING = 0.05


class ProgressCallback(Callback):
    """Shows progress on stderr. The loss is a moving mean of what `training_step` returns.

    With `outlook`, it also shows whether the run is on track, and gives each warning once.
    """

    def __init__(
        self, budget: BudgetCallback, outlook: Callable[[], Outlook] | None = None
    ) -> None:
        self.budget, self.outlook = budget, outlook
        self._warned = {"waiting"}  # the module says that, with or without this callback
        self._validated_step: int | None = None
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
        more = self._on_track(self.outlook()) if self.outlook and not self.budget.spent else []
        if self._bar:
            description = "\n".join(["  ".join(facts), *more])
            self._bar.update(TaskID(0), completed=progress, description=description)
            self._bar.refresh()
        else:
            text = "\n      ".join(["  ".join([f"{progress:4.0%}", *facts]), *more])
            print(text, file=forgiving(sys.stderr))

    def _on_track(self, ahead: Outlook) -> list[str]:
        """Give new warnings, and return lines to show. Without a bar, a validation brings them."""
        for kind in sorted(ahead.warnings.keys() - self._warned):
            self._warned.add(kind)
            log.warning("%s", ahead.warnings[kind])
        clock, line = self.budget.clock, ahead.validated
        seen, self._validated_step = self._validated_step, line.step if line else None
        if not self._bar and seen == self._validated_step:
            return []
        losses = [f"unigram {ahead.unigram_loss:.2f}"] if ahead.unigram_loss else []
        if line:
            losses.insert(
                0, f"validation {line.val_loss:.3f}, {ago(clock.elapsed_s - line.train_s)}"
            )
        pace = [f"ends at {time_of_day(time.time() + clock.left_s)}"]
        if share := ahead.share_of_planned_speed:
            pace.append(f"{share:.0%} of planned speed")
        expected = [f"forecast {ahead.forecast}"] if ahead.forecast else []
        return ["  ".join(part) for part in (losses, expected, pace) if part]

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)
