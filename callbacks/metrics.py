"""Record a loss curve of a few hundred lines, however long the run."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.errors import first_line
from budgetlm.io.files import write_text
from budgetlm.runs.schema import Metric

log = logging.getLogger(__name__)

LINES, VALIDATIONS = 200, 10
LEAST_STEPS_PER_VALIDATION = 100
MOST_EVENTS = 500
WRITE_EVERY_S = 5.0


class MetricsCallback(Callback):
    """Writes `Metric` lines from what `training_step` returns: a loss, or a mapping with `loss`.

    The mapping may also hold `lr`, `batch_rows`, `mask_rate`, `grad_norm` and a list of `events`.
    The lines are saved in checkpoints, so those of work lost in a crash disappear with it.
    Their numbers also go to `loggers`. One that fails is dropped, and training goes on.
    """

    def __init__(
        self,
        path: os.PathLike[str] | str,
        budget: BudgetCallback,
        validate: Callable[[], float] | None = None,
        loggers: Sequence[Logger] = (),
    ) -> None:
        self.loggers = list(loggers)
        self.path, self.budget, self.validate = path, budget, validate
        self.lines: list[Metric] = []
        """The curve so far."""
        self._lines: list[str] = []
        self._loss_sum, self._losses, self._events = 0.0, 0, 0
        self._line_progress, self._validated_step, self._written_s = 0.0, 0, 0.0
        self._warned = False

    @property
    def path(self) -> Path:
        """The file, which is looked up again each time that it is written."""
        return Path(self._path)

    @path.setter
    def path(self, path: os.PathLike[str] | str) -> None:
        self._path = path

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._line_progress, self._validated_step = self.budget.progress, self.budget.clock.steps

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        facts = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        for event in facts.get("events", []):
            self._events += 1
            if self._events <= MOST_EVENTS:
                self._add(event=event)
        if (loss := _finite(facts.get("loss"))) is not None:
            self._loss_sum, self._losses = self._loss_sum + loss, self._losses + 1
        if self._passed(LINES) or trainer.should_stop:
            self._add(
                loss=self._loss_sum / self._losses if self._losses else None,
                val_loss=None if trainer.should_stop else self._validation(),
                **{key: _finite(facts.get(key)) for key in ("lr", "mask_rate", "grad_norm")},
                batch_rows=facts.get("batch_rows"),
            )
            self._loss_sum, self._losses, self._line_progress = 0.0, 0, self.budget.progress
            if self.budget.clock.elapsed_s - self._written_s >= WRITE_EVERY_S:
                self._write()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._write()

    def _passed(self, marks: int) -> bool:
        """Say whether one of so many evenly spaced marks lies between the last line and now."""
        return int(self.budget.progress * marks) > int(self._line_progress * marks)

    def _validation(self) -> float | None:
        steps = self.budget.clock.steps
        rested = steps - self._validated_step >= LEAST_STEPS_PER_VALIDATION
        if self.validate is None or not (rested and self._passed(VALIDATIONS)):
            return None
        self._validated_step = steps
        return _finite(self.validate())

    def _add(self, **facts: Any) -> None:
        clock = self.budget.clock
        facts["left_s"] = None if clock.ending_from is None else clock.left_s
        facts["data_wait_s"] = clock.data_wait_s or None
        line = Metric(step=clock.steps, train_s=clock.elapsed_s, tokens=clock.tokens, **facts)
        self.lines.append(line)
        self._lines.append(line.model_dump_json(exclude_none=True) + "\n")
        numbers = line.model_dump(exclude_none=True, exclude={"schema_version", "step", "event"})
        for logger in list(self.loggers):
            try:
                logger.log_metrics(numbers, line.step)
            except Exception as error:  # a full disk, or a service that has gone away
                log.warning(
                    "%s failed (%s). Training goes on.", type(logger).__name__, first_line(error)
                )
                self.loggers.remove(logger)

    def _write(self) -> None:
        self._written_s = self.budget.clock.elapsed_s
        try:
            write_text(self.path, "".join(self._lines))
        except OSError as error:
            if not self._warned:
                log.warning("Could not write %s (%s). Training goes on.", self.path, error.strerror)
            self._warned = True

    def state_dict(self) -> dict[str, Any]:
        return {"lines": list(self._lines), "events": self._events}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._lines, self._events = list(state_dict["lines"]), state_dict["events"]
        self.lines = [Metric.model_validate_json(line) for line in self._lines]


def _finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
