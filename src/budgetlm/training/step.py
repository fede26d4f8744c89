"""The arithmetic of a training step, in plain torch. Calibration and the planner time it too."""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from budgetlm.data.corpus import Corpus
from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.stream import CorpusStream, RandomStream, TokenStream
from budgetlm.optim.spelling import spelling_optimizers
from budgetlm.recipe import Recipe
from budgetlm.runtime.hardware import Hardware, to_device


class TrainingStep:
    """Makes batches, takes their gradients and updates the weights of a model on its device.

    Only the recipe's objective knows what the model and the batches are. Sequences are counted
    from the start of the run, which stands at `first_index` in the stream.
    """

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        stream: TokenStream,
        hardware: Hardware,
        first_index: int = 0,
    ) -> None:
        self.model, self.recipe = model, recipe
        self.objective: ObjectiveKind = recipe.objective
        self.stream, self.hardware, self.first_index = stream, hardware, first_index
        self.scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.precision == "fp16"
        )

    @classmethod
    def for_timing(
        cls, recipe: Recipe, hardware: Hardware, corpus: Corpus | None = None
    ) -> "TrainingStep":
        """Build a new model to time on a corpus, or else on random tokens."""
        sizes = recipe.model, recipe.batch.size
        stream = RandomStream(*sizes) if corpus is None else CorpusStream(corpus, *sizes)
        return cls(recipe.build_model().to(hardware.device), recipe, stream, hardware)

    def build_optimizers(self) -> list[Optimizer]:
        optimizers = self.recipe.optim.build(self.model, self.hardware.dtype)
        if isinstance(self.stream, CorpusStream):  # random tokens have no spellings
            tables, tokenizer = (
                self.objective.token_tables(self.model),
                self.stream.corpus.tokenizer,
            )
            optimizers += spelling_optimizers(self.recipe.optim, tables, tokenizer)
        return optimizers

    def batches(
        self, step: range, parts: list[range], progress: float, pad_to: int | None = None
    ) -> Iterator[Any]:
        """Yield a batch on the device for each of `parts`, which are some of a step's sequences."""

        def in_stream(indices: range) -> range:
            return range(self.first_index + indices.start, self.first_index + indices.stop)

        parts = [in_stream(part) for part in parts]
        made = self.objective.micro_batches(self.stream, in_stream(step), parts, progress, pad_to)
        return (to_device(batch, self.hardware.device) for batch in made)

    def first_batch(self, size: int, progress: float = 0.0, padded: bool = False) -> Any:
        """Make one batch of the first `size` sequences, as if they were a whole step."""
        return next(self.batches(range(size), [range(size)], progress, size if padded else None))

    def forward(self, batch: Any) -> tuple[Tensor, list[Tensor]]:
        with self.hardware.autocast():
            return self.objective.losses(self.model, batch)

    def backward(self, batch: Any, indices: range, step_size: int, progress: float) -> Tensor:
        """Add a micro-batch's gradients, and return its part of the step's mean loss."""
        # Dropout depends on the seed and the batch only, so that a run resumes exactly.
        self.hardware.seed(zlib.crc32(f"{self.stream.seed} {indices.start}".encode()))
        summed, auxiliary = self.forward(batch)
        loss = summed / (step_size * self.objective.count(self.recipe.model.length, progress))
        whole = loss + sum(auxiliary) * len(indices) / step_size if auxiliary else loss
        self.scaler.scale(whole).backward()
        return loss.detach()

    def clip_gradients(self, optimizers: Sequence[Optimizer]) -> tuple[float, bool]:
        """Unscale and clip. Return the norm, and whether fp16's loss scale may have overflowed."""
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        limit = self.recipe.optim.clip or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True).item()
        overflowed = not math.isfinite(norm) and self.scaler.get_scale() > 1
        self.scaler.update()
        return norm, overflowed

    def update(self, optimizers: Sequence[Optimizer], lr_factor: float) -> None:
        """Step each optimiser at `lr_factor` times its peak rate."""
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr_factor * group["peak_lr"]
            optimizer.step()


def share_of(indices: range, rank: int, ranks: int) -> range:
    """Return one rank's sequences of a step. Shares are disjoint, and differ by at most one."""
    return indices[len(indices) * rank // ranks : len(indices) * (rank + 1) // ranks]


def split(indices: range, size: int) -> list[range]:
    """Cut a range into micro-batches of at most `size` sequences."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]
