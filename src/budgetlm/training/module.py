"""The Lightning module: it sizes each step by the clock, and survives spikes and full memory."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.clock import Clock
from budgetlm.runs.outlook import waiting_warning
from budgetlm.runs.schema import Paths
from budgetlm.runtime.memory import is_out_of_memory
from budgetlm.runtime.private_apis import can_skip_on_device
from budgetlm.runtime.queue import read_later
from budgetlm.training.compile_policy import explained_failure, has_time_to_compile
from budgetlm.training.distributed.strategy import sum_over_ranks
from budgetlm.training.long_phase import long_paths
from budgetlm.training.passes import share_of
from budgetlm.training.path_trials import PathTrials, report
from budgetlm.training.spike_guard import SpikeGuard

log = logging.getLogger(__name__)


class _EndlessLoader:
    """Yields no data. A step's size depends on the time, so the step fetches its own batches."""

    def __iter__(self) -> Iterator[int]:
        return itertools.repeat(0)


class Pretraining(LightningModule):
    """One `training_step` is one optimiser step, in micro-batches of at most `micro` sequences.

    A callback given to `train` finds the `model`, the `recipe` and the `clock` here. On a GPU,
    the loss and gradient norm that a step returns are usually those of the step before.
    """

    def __init__(self, trials: PathTrials, paths: Paths, clock: Clock, may_compile: bool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.trials, self.switch, self.paths, self.step = trials, trials.switch, paths, trials.step
        self.model, self.recipe, self.clock = self.step.model, self.step.recipe, clock
        self.guard = SpikeGuard()
        self.ever_compiled, self.long_steps = False, 0
        self.judges_late = self.step.hardware.is_gpu
        """Whether the device may skip a bad step by itself, and tell the host a step later."""
        self._may_compile = may_compile
        warms_up = may_compile or trials.pins.cuda_graphs or trials.may_capture(paths)
        self.budget = BudgetCallback(
            clock=clock,
            count_tokens=lambda _: self._tokens_at(self.budget.progress),
            next_tokens=self._tokens_at,
            warm_up=self._warm_up if warms_up else None,
        )
        self._events: list[str] = []
        self._in_use = ExitStack()
        self._unjudged: Callable[[], list[float]] | None = None
        self._judged: tuple[float, float] | None = None
        self._warned_of_data = False

    @property
    def micro(self) -> int:
        return self.switch.micro(self.paths)

    @property
    def has_stepped(self) -> bool:
        """Whether this process has taken a step."""
        return self._judged is not None

    @property
    def compiled(self) -> bool:
        return self.paths.compile

    def train_dataloader(self) -> _EndlessLoader:
        return _EndlessLoader()

    def configure_optimizers(self) -> list[Optimizer]:
        return self.step.build_optimizers()

    def on_train_start(self) -> None:
        self.guard.remember(self.model)
        self.trainer.should_stop |= self.guard.diverged
        self._enter_paths()

    def on_train_end(self) -> None:
        self._judge_earlier()

    def _enter_paths(self) -> None:
        self._in_use.close()
        self._in_use.enter_context(self.switch.using(self.paths))

    def leave_paths(self) -> None:
        """Give back the threads and settings that training took, however it ended."""
        self._in_use.close()
        self.switch.drop_graphs()

    def _warm_up(self) -> None:
        """Set up the paths whose cost is charged: compilation and CUDA graphs."""
        trials, first = self.trials, len(self.trials.outcomes)
        if self.recipe.is_long_at(self.budget.progress):
            self._lengthen()
        if self._may_compile:
            log.info("Compiling. The time is charged to the budget.")
            if trials.pins.compile:
                self.paths = self.paths.model_copy(update={"compile": True})
                self._compile()
            else:
                self.paths = trials.compiled(self.paths)
            self.ever_compiled |= self.compiled
        if trials.pins.cuda_graphs:
            self.paths = trials.graphed(self.paths, pinned=True)
        elif trials.may_capture(self.paths):
            self.paths = trials.graphed(self.paths)
        report(trials.outcomes[first:])

    def _lengthen(self) -> None:
        self.step.use_long_sequences(True)
        self.paths = long_paths(self.paths, self.trials.pins)

    def _begin_long_phase(self) -> None:
        """Go on with long sequences. Their shape needs compiling again, if that can still pay."""
        self._in_use.close()
        self._lengthen()
        self.switch.drop_graphs()
        self.budget.forget_steps()
        if self.clock.budget.seconds and not has_time_to_compile(self.clock.left_s):
            self.paths = self.paths.model_copy(update={"compile": False})
        if self.compiled:
            with self.clock.compiling():
                self._compile()
        self._enter_paths()

    def _tokens_at(self, progress: float) -> int:
        length = self.recipe.model.length
        ending_from = self.clock.ending_from  # a short decay needs its steps, so the ramp stops
        size = self.recipe.batch.size_at(progress if ending_from is None else ending_from)
        if self.recipe.is_long_at(progress):
            size, length = self.recipe.as_long(size), self.recipe.model.longest
        if self.clock.budget.tokens is not None:
            size = min(size, (self.clock.budget.tokens - self.clock.tokens) // length)
        return size * length

    def _scheduled(self, progress: float) -> float:
        """Return the share of the peak rate. To end early, it falls linearly from where it was."""
        factor, began = self.recipe.schedule.factor, self.clock.ending_from
        return factor(progress) if began is None else factor(began) * (1 - progress) / (1 - began)

    def training_step(self, tick: int) -> dict[str, Any]:
        progress = self.budget.progress
        if self.recipe.is_long_at(progress):
            if not self.step.is_long:
                self._begin_long_phase()
            if not self.long_steps:
                log.info("Going on with sequences of %s tokens.", f"{self.recipe.model.longest:,}")
            self.long_steps += 1
        length = self.step.recipe.model.length
        first, size = self.clock.tokens // length, self._tokens_at(progress) // length
        step = range(first, first + size)
        own = share_of(step, self.global_rank, self.trainer.world_size)
        while (loss := self._gradients(own, step, progress)) is None:
            if self.compiled:
                with self.clock.compiling():
                    self._compile()
            self._enter_paths()
        if self.trainer.world_size > 1:
            sum_over_ranks(self.model, loss)
        self._judge_earlier()  # with this step's passes queued, the device stays busy meanwhile
        factor = self._scheduled(progress) * self.guard.lr_factor
        self._update(loss, factor)
        self._watch_data()
        assert self._judged is not None
        events, self._events = self._events, []
        return {
            "loss": torch.tensor(self._judged[0]),
            "lr": factor * self.recipe.optim.lr,
            "batch_rows": size,
            "mask_rate": self.step.objective.rate_at(progress),
            "grad_norm": self._judged[1],
            "events": events,
        }

    def _gradients(self, own: range, step: range, progress: float) -> Tensor | None:
        """Take this rank's gradients and loss. If memory runs out, halve `micro` and give None."""
        padded, waiting = self.switch.pads(self.paths), self.clock.waiting_for_data
        try:
            return self.step.gradients(own, step, self.micro, progress, padded, waiting)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the failed pass's tensors alive.
        self._halve(self.micro if padded else min(self.micro, len(own)))
        return None

    def _halve(self, failed: int) -> None:
        self._in_use.close()
        self.switch.halve(failed)
        self._note(f"out of memory: going on with micro-batches of {self.micro} sequences")

    def _compile(self) -> None:
        self._in_use.close()
        while True:
            with explained_failure():
                try:
                    with self.switch.using(self.paths):
                        return self.switch.compile(self.paths)
                except Exception as error:
                    if not is_out_of_memory(error):
                        raise
            self._halve(self.micro)

    def _update(self, loss: Tensor, lr_factor: float) -> None:
        optimizers = self.trainer.optimizers
        grad_norm, overflowed = self.step.clip_gradients(optimizers)
        numbers = read_later(loss, grad_norm, overflowed)
        # After a bad step the next may need a rollback, which only the host can make.
        calm = self._judged is not None and not self.guard.bad_streak
        if self.judges_late and calm and all(map(can_skip_on_device, optimizers)):
            self._unjudged = numbers
            self.step.update(optimizers, lr_factor, self.guard.rejects(loss, grad_norm))
        elif self._judge(numbers(), self.clock.steps + 1):
            self.step.update(optimizers, lr_factor)

    def _judge_earlier(self) -> None:
        if self._unjudged is not None:
            numbers, self._unjudged = self._unjudged, None
            self._judge(numbers(), self.clock.steps)

    def _judge(self, numbers: list[float], number: int) -> bool:
        """Record how step `number` went, and say whether its gradients are to be used."""
        loss, grad_norm, overflowed = numbers
        self._judged = loss, grad_norm
        # fp16's scale is meant to overflow now and then. That is no fault of the model's.
        if overflowed and math.isfinite(loss):
            self.guard.skipped += 1
            return False
        action = self.guard.judge(loss, grad_norm)
        if action == "step":
            self.guard.remember(self.model)
            return True
        cause = f"loss {loss:.3g}, gradient norm {grad_norm:.3g}"
        self._note(f"skipped ({cause})", warn=self.guard.bad_streak == 1, number=number)
        if action == "roll back":
            self.guard.restore(self.model)
            for optimizer in self.trainer.optimizers:
                optimizer.state.clear()
            self._note(f"rolled back to earlier weights, at {self.guard.lr_factor:g} of the rate")
        elif action == "diverged":
            self._note("diverged: rolling back did not help")
            self.trainer.should_stop = True
        return False

    def _watch_data(self) -> None:
        trained_s = self.clock.elapsed_s - self.clock.compile_s
        if not self._warned_of_data and (
            text := waiting_warning(self.clock.data_wait_s, trained_s)
        ):
            self._warned_of_data = True
            log.warning("%s", text)

    def _note(self, event: str, warn: bool = True, number: int | None = None) -> None:
        self._events.append(event)
        if warn:
            log.warning("Step %s: %s.", f"{number or self.clock.steps + 1:,}", event)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._judge_earlier()
        checkpoint |= {"guard": self.guard.state_dict(), "scaler": self.step.scaler.state_dict()}
        checkpoint |= {"compiled": self.ever_compiled, "long_steps": self.long_steps}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.guard.load_state_dict(checkpoint["guard"])
        if checkpoint["scaler"]:
            self.step.scaler.load_state_dict(checkpoint["scaler"])
        clock = checkpoint["callbacks"][self.budget.state_key]["clock"]
        self.ever_compiled = checkpoint.get("compiled", clock["compile_s"] > 0)
        self.long_steps = checkpoint.get("long_steps", 0)
