"""budgetlm's own training, and the least loop that does the same arithmetic."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from budgetlm.benchmarking.entries import ENDLESS_STEPS, Entry
from budgetlm.data.corpus import open_corpus
from budgetlm.model.compile import compile_model
from budgetlm.objective.validation import log_frequencies
from budgetlm.optim.spelling import spelling_optimizers
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.api import train
from budgetlm.training.batches import CorpusStream, micro_batches
from budgetlm.training.session import Session


def real_run(entry: Entry, hardware: Hardware, folder: Path, pace: Callable[[], None]) -> None:
    """`train` itself, with its data, clock, guard, log and progress."""

    def paced(*_: Any) -> None:
        pace()

    before: Callback = LambdaCallback(on_fit_start=paced)
    Session.extra_callbacks = (before, LambdaCallback(on_train_batch_end=paced))
    (recipe := folder / "recipe.json").write_text(entry.recipe.model_dump_json(), encoding="utf-8")
    train(
        tokens=ENDLESS_STEPS * entry.recipe.batch.size * entry.recipe.model.length,
        recipe=recipe,
        data=entry.corpus,
        out=folder / "run",
        device=entry.device,
        devices=1,
        precision=entry.precision,
        compile=entry.compiled,
        checkpoint_seconds=1e9,  # waiting for a turn would count towards the next
    )


def bare_loop(entry: Entry, hardware: Hardware, folder: Path, pace: Callable[[], None]) -> None:
    """Passes, clipping and the optimiser, on a few batches that are on the device already."""
    recipe, corpus = entry.recipe, open_corpus(entry.corpus)
    stream, rows = CorpusStream(corpus, recipe, 0), recipe.batch.size
    micro = recipe.batch.micro or rows
    steps = []
    for step in micro_batches(range(8 * rows), rows):
        sample, pad_to = stream.sample(step, 0.0), micro if entry.compiled else None
        passes = (stream.inputs(part, 0.0, pad_to, sample) for part in micro_batches(step, micro))
        steps.append([inputs.to(hardware.device) for inputs in passes])
    with hardware.in_use():
        model = recipe.model.build()
        model.head.start_from(log_frequencies(corpus))
        optimizers = recipe.optim.build(model.to(hardware.device), hardware.dtype)
        optimizers += spelling_optimizers(recipe.optim, model, corpus.tokenizer)
        scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        count = rows * recipe.objective.count(recipe.model.length, 0.0)
        if entry.compiled:
            compile_model(model)
        for prepared in itertools.cycle(steps):
            pace()
            model.zero_grad()
            for inputs in prepared:
                with hardware.autocast():
                    summed, others = recipe.objective.losses(model, inputs)
                scaler.scale(summed / count + sum(others) / len(prepared)).backward()
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            limit = recipe.optim.clip or torch.inf
            torch.nn.utils.clip_grad_norm_(model.parameters(), limit, foreach=True)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
