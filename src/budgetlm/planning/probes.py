"""A recipe's speed, latency and memory, tried on random tokens."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from budgetlm.model.counting import count_params
from budgetlm.objective.examples import Examples, Vocabulary
from budgetlm.recipe import Recipe
from budgetlm.recipe.sizing import STATE_BYTES_PER_PARAM
from budgetlm.runtime.devices import DeviceSpec
from budgetlm.runtime.hardware import Hardware
from budgetlm.training import calibration, memory
from budgetlm.training.batches import Batches

STEPS_S = 3.0
RAMP_POINTS = 200


@dataclass
class _Noise(Batches):
    recipe: Recipe

    def examples(self, indices: range, progress: float, pad_to: int | None = None) -> Examples:
        model = self.recipe.model
        # Zipf's law, on which the size of a sampled softmax depends.
        ranks = model.vocab_size ** np.random.default_rng(0).random((len(indices), model.length))
        rows = ranks.astype(np.int64)
        vocabulary = Vocabulary(model.vocab_size, 0, (0,))
        return self.recipe.objective.examples(
            rows, vocabulary, seed=0, first_row=0, progress=progress
        )


def latency_ms(recipe: Recipe, hardware: Hardware) -> float:
    with hardware.in_use():
        model = recipe.model.build().to(hardware.device)
        return calibration.latency_ms(model, _Noise(recipe), hardware)


def tokens_per_s(
    recipe: Recipe, hardware: Hardware, now: Callable[[], float] = time.perf_counter
) -> float:
    """Eager passes and updates are timed apart, since one whole step can take minutes."""
    with hardware.in_use():
        model, noise = recipe.model.build().to(hardware.device), _Noise(recipe)
        micro = memory.fit_micro_batch(model, noise, hardware, 1, compiled=False)
        optimizers = recipe.optim.build(model, hardware.dtype)
        passes: list[float] = []
        updates: list[float] = []
        while len(passes) < 2 or sum(passes[1:] + updates[1:]) < STEPS_S:
            began = now()
            inputs = noise.inputs(range(micro), 0.5).to(hardware.device)
            with hardware.autocast():
                summed, others = recipe.objective.losses(model, inputs)
            sum(others, summed).backward()
            hardware.synchronize()
            passes.append((passed := now()) - began)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()
            hardware.synchronize()
            updates.append(now() - passed)
    row_s, update_s = fmean(passes[1:]) / micro, fmean(updates[1:])
    rows = (recipe.batch.rows((point + 0.5) / RAMP_POINTS) for point in range(RAMP_POINTS))
    return recipe.model.length * fmean(each / (each * row_s + update_s) for each in rows)


def memory_bytes(recipe: Recipe, card: DeviceSpec, hardware: Hardware, compiled: bool) -> int:
    """Training state and one pass's activations, scaled up from copies of one and two layers."""

    def per_row(depth: int) -> float:
        with hardware.in_use():
            model = recipe.model.model_copy(update={"depth": depth}).build().to(hardware.device)
            return memory.bytes_per_row(model, _Noise(recipe), hardware)

    one, two = per_row(1), per_row(2)
    row = one + (recipe.model.depth - 1) * (two - one)
    state = count_params(recipe.model).total * STATE_BYTES_PER_PARAM
    fits = math.floor((memory.USABLE_SHARE * card.total_bytes - state) / row)
    rows = memory.micro_rows(recipe, fits, card.is_gpu, 1, compiled)
    return round(state + row * min(recipe.batch.micro or rows, recipe.batch.size))
