"""One optimiser step: the batch that the clock asks for, in as many micro-batches as it takes."""

import itertools
import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from budgetlm.callbacks.budget import BudgetCallback
from budgetlm.clock import Clock
from budgetlm.model.compile import compile_model
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.head.losses import Sample
from budgetlm.optim.spelling import spelling_optimizers
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.batches import CorpusStream, micro_batches, share_of
from budgetlm.training.compile_policy import explained_failure
from budgetlm.training.distributed.strategy import sum_over_ranks
from budgetlm.training.memory import is_out_of_memory, too_large
from budgetlm.training.spike_guard import SpikeGuard

log = logging.getLogger(__name__)


class _Ticks:
    """An endless loader of nothing: a step depends on the time, so it fetches its own rows."""

    def __iter__(self) -> Iterator[int]:
        return itertools.repeat(0)


class Pretraining(LightningModule):
    def __init__(
        self,
        model: LanguageModel,
        stream: CorpusStream,
        hardware: Hardware,
        clock: Clock,
        micro: int,
        compiled: bool,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.stream, self.recipe = model, stream, stream.recipe
        self.hardware, self.clock, self.micro, self.compiled = hardware, clock, micro, compiled
        self.guard = SpikeGuard()
        self.scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.precision == "fp16"
        )
        self.budget = BudgetCallback(
            clock=clock,
            count_tokens=lambda _: self._tokens_at(self.budget.progress),
            next_tokens=self._tokens_at,
            warm_up=self._compile if compiled else None,
        )
        self._events: list[str] = []

    def train_dataloader(self) -> _Ticks:
        return _Ticks()

    def configure_optimizers(self) -> list[Optimizer]:
        optim, tokenizer = self.recipe.optim, self.stream.corpus.tokenizer
        shared = spelling_optimizers(optim, self.model, tokenizer)
        return [*optim.build(self.model, self.hardware.dtype), *shared]

    def on_train_start(self) -> None:
        self.guard.remember(self.model)
        self.trainer.should_stop |= self.guard.diverged

    def eagerly(self) -> AbstractContextManager[Any]:
        """For passes of another shape, which would otherwise be compiled too."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def _tokens_at(self, progress: float) -> int:
        length = self.recipe.model.length
        rows = self.recipe.batch.rows(progress)
        if self.clock.budget.tokens is not None:
            rows = min(rows, (self.clock.budget.tokens - self.clock.tokens) // length)
        return rows * length

    def training_step(self, tick: int) -> dict[str, Any]:
        progress, length = self.budget.progress, self.recipe.model.length
        first, rows = self.clock.tokens // length, self._tokens_at(progress) // length
        step = range(first, first + rows)
        indices = share_of(step, self.global_rank, self.trainer.world_size)
        while (loss := self._gradients(indices, step, progress)) is None:
            if self.compiled:
                with self.clock.compiling():
                    self._compile()
        if self.trainer.world_size > 1:
            sum_over_ranks(self.model, loss)
        factor = self.recipe.schedule.factor(progress) * self.guard.lr_factor
        grad_norm = self._update(loss, factor)
        events, self._events = self._events, []
        return {
            "loss": loss.cpu(),
            "lr": factor * self.recipe.optim.lr,
            "batch_rows": rows,
            "mask_rate": self.recipe.objective.rate_at(progress),
            "grad_norm": grad_norm,
            "events": events,
        }

    def _gradients(self, indices: range, step: range, progress: float) -> Tensor | None:
        """This rank's part of a step's rows. None if memory ran out and `micro` was halved."""
        self.model.zero_grad()
        with self.clock.waiting_for_data():
            sample = self.stream.sample(step, progress)
        try:
            total = torch.zeros((), device=self.device)
            for micro in micro_batches(indices, self.micro):
                total += self._backward(micro, len(step), progress, sample)
            return total
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the failed pass's tensors alive.
        if (failed := min(self.micro, len(indices))) == 1:
            raise too_large(self.hardware)
        self.micro = math.ceil(failed / 2)
        self._note(f"out of memory: going on with micro-batches of {self.micro} rows")
        return None

    def _backward(
        self, indices: range, rows: int, progress: float, sample: Sample | None
    ) -> Tensor:
        with self.clock.waiting_for_data():
            pad_to = self.micro if self.compiled else None
            inputs = self.stream.inputs(indices, progress, pad_to, sample).to(self.device)
        self.hardware.seed(zlib.crc32(f"{self.stream.seed} {indices.start}".encode()))
        with self.hardware.autocast():
            summed, auxiliary = self.recipe.objective.losses(self.model, inputs)
        loss = summed / (rows * self.recipe.objective.count(self.recipe.model.length, progress))
        whole = loss + sum(auxiliary) * len(indices) / rows if auxiliary else loss
        self.scaler.scale(whole).backward()
        return loss.detach()

    def _update(self, loss: Tensor, lr_factor: float) -> float:
        optimizers = self.trainer.optimizers
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        limit = self.recipe.optim.clip or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        grad_norm, value = norm.item(), loss.item()
        # fp16's scale is meant to overflow now and then. That is no fault of the model's.
        probing = (
            not math.isfinite(grad_norm) and math.isfinite(value) and self.scaler.get_scale() > 1
        )
        self.scaler.update()
        if probing:
            self.guard.skipped += 1
            return grad_norm
        verdict = self.guard.judge(value, grad_norm)
        if verdict == "step":
            self.guard.remember(self.model)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = lr_factor * group["peak_lr"]
                optimizer.step()
            return grad_norm
        cause = f"loss {value:.3g}, gradient norm {grad_norm:.3g}"
        self._note(f"skipped ({cause})", warn=self.guard.bad_streak == 1)
        if verdict == "roll back":
            self.guard.restore(self.model)
            for optimizer in optimizers:
                optimizer.state.clear()
            self._note(f"rolled back to earlier weights, at {self.guard.lr_factor:g} of the rate")
        elif verdict == "diverged":
            self._note("diverged: rolling back did not help")
            self.trainer.should_stop = True
        return grad_norm

    def _compile(self) -> None:
        log.info("Compiling. The time is charged to the budget.")
        with explained_failure():
            compile_model(self.model)
            waited_s = self.clock.data_wait_s
            while self._gradients(range(self.micro), range(self.micro), 0.0) is None:
                compile_model(self.model)
            self.clock.data_wait_s = waited_s

    def _note(self, event: str, warn: bool = True) -> None:
        self._events.append(event)
        if warn:
            log.warning("Step %s: %s.", f"{self.clock.steps + 1:,}", event)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"guard": self.guard.state_dict(), "scaler": self.scaler.state_dict()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.guard.load_state_dict(checkpoint["guard"])
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
