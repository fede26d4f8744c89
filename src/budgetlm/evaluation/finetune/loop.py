"""The one Lightning path on which every model is fine-tuned and gives its answers."""

import math
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from budgetlm.evaluation.finetune.adapter import TaskAdapter, TaskModel
from budgetlm.evaluation.finetune.batches import (
    Batch,
    Item,
    PaddedBatches,
    shortest_first,
    training_order,
)
from budgetlm.evaluation.finetune.shortcuts import cheapen_dropout, used_rows_only
from budgetlm.evaluation.results import Settings
from budgetlm.runtime.hardware import Hardware
from budgetlm.runtime.trainer import quiet_trainer

OnBatch = Callable[[int], None]
"""A function that is called with the number of items in each batch."""

_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
TOKENS_SCORED_AT_ONCE = {"cpu": 2048, "cuda": 16384}


class _Answering(LightningModule):
    def __init__(self, model: nn.Module, adapter: TaskAdapter, on_batch: OnBatch) -> None:
        super().__init__()
        self.model, self.adapter, self.on_batch = model, adapter, on_batch

    def predict_step(self, batch: Batch) -> list[Any]:
        _stop_if_terminated(self.trainer)
        self.on_batch(len(batch.targets))
        return self.adapter.read(self.model(batch)[0], batch)


class _FineTuning(_Answering):
    def __init__(
        self,
        model: nn.Module,
        adapter: TaskAdapter,
        on_batch: OnBatch,
        settings: Settings,
        steps: int,
    ) -> None:
        super().__init__(model, adapter, on_batch)
        self.settings, self.steps = settings, steps

    def training_step(self, batch: Batch) -> Tensor:
        self.on_batch(len(batch.targets))
        outputs, auxiliary = self.model(batch)
        return sum((each.mean() for each in auxiliary), self.adapter.loss(outputs, batch))

    def configure_optimizers(self) -> Any:
        settings, every = self.settings, list(self.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in every if p.ndim >= 2]},
            {"params": [p for p in every if p.ndim < 2], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups,
            lr=settings.lr,
            betas=(settings.beta1, settings.beta2),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
            # A fused step removes fp16's loss scale itself, which is too late for clipping.
            fused=self.trainer.precision != "16-mixed",
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_share(step, self.steps, settings.warmup)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters(), self.settings.clip)


def rate_share(step: int, steps: int, warmup: float) -> float:
    """Return the share of the peak rate at a step from 0: linear warm-up, then cosine decay."""
    rising = math.ceil(steps * warmup)
    if step < rising:
        return step / rising
    return (1 + math.cos(math.pi * (step - rising) / max(1, steps - rising))) / 2


def fine_tune(
    model: TaskModel,
    adapter: TaskAdapter,
    items: Sequence[Item],
    *,
    settings: Settings,
    seed: int,
    pad_id: int,
    hardware: Hardware,
    on_batch: OnBatch = lambda items: None,
) -> None:
    """Train the model in place. `seed` orders the batches; dropout uses torch's own generator."""
    order = training_order(items, settings.batch_size, settings.epochs, seed)
    cheapen_dropout(model)
    module = _FineTuning(model, adapter, on_batch, settings, len(order)).train()
    # Decay moves every row of the table, even those that get no gradient.
    table = None if settings.weight_decay else model.backbone.word_table()
    with used_rows_only(table, items, pad_id), _trainer(hardware) as trainer:
        trainer.fit(module, PaddedBatches(items, order, pad_id))


def read_outputs(
    model: nn.Module,
    adapter: TaskAdapter,
    items: Sequence[Item],
    *,
    pad_id: int,
    hardware: Hardware,
    on_batch: OnBatch = lambda items: None,
) -> list[Any]:
    """Run the model, and return the adapter's reading of each item in the items' order."""
    if not items:
        return []
    order = list(shortest_first(items, TOKENS_SCORED_AT_ONCE[hardware.device.type]))
    module = _Answering(model, adapter, on_batch).eval()
    with _trainer(hardware) as trainer:
        by_batch = trainer.predict(module, PaddedBatches(items, order, pad_id)) or []
    readings: list[Any] = [None] * len(items)
    for indexes, batch in zip(order, by_batch, strict=True):
        for index, reading in zip(indexes, batch, strict=True):
            readings[index] = reading
    return readings


@contextmanager
def _trainer(hardware: Hardware) -> Iterator[Trainer]:
    """Make a Trainer that keeps the exit statuses of Ctrl-C and SIGTERM.

    Lightning would turn the first into 1 and the second into 0.
    """
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with quiet_trainer(
        hardware, max_epochs=1, precision=_PRECISIONS[hardware.precision]
    ) as trainer:
        try:
            yield trainer
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                signal.signal(signal.SIGINT, on_ctrl_c)
                raise KeyboardInterrupt from None
            _stop_if_terminated(trainer)
            raise
        _stop_if_terminated(trainer)


def _stop_if_terminated(trainer: Trainer) -> None:
    if trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)
