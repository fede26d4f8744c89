"""A recipe's speed, latency and memory, tried on random tokens."""

import math
import time
from collections.abc import Callable
from statistics import fmean

from budgetlm.errors import UserError
from budgetlm.recipe import Recipe
from budgetlm.recipe.sizing import STATE_BYTES_PER_PARAM
from budgetlm.runtime.devices import DeviceSpec
from budgetlm.runtime.hardware import Hardware
from budgetlm.studies.shapes import validated
from budgetlm.training import calibration, memory
from budgetlm.training.step import TrainingStep

STEPS_S = 3.0
RAMP_POINTS = 200


def latency_ms(recipe: Recipe, hardware: Hardware) -> float:
    """Time the recipe's model on one sequence."""
    with hardware.in_use():
        return calibration.latency_ms(TrainingStep.for_timing(recipe, hardware))


def tokens_per_s(
    recipe: Recipe, hardware: Hardware, now: Callable[[], float] = time.perf_counter
) -> float:
    """Time eager training. Passes and updates are timed apart, as a whole step can take minutes."""
    with hardware.in_use():
        step = TrainingStep.for_timing(recipe, hardware)
        micro, optimizers = memory.fit_micro_batch(step), step.build_optimizers()
        passes: list[float] = []
        updates: list[float] = []
        while len(passes) < 2 or sum(passes[1:] + updates[1:]) < STEPS_S:
            began = now()
            step.backward(step.first_batch(micro, 0.5), range(micro), micro, 0.5)
            hardware.synchronize()
            passes.append((passed := now()) - began)
            step.clip_gradients(optimizers)
            step.update(optimizers, lr_factor=1.0)
            step.model.zero_grad()
            hardware.synchronize()
            updates.append(now() - passed)
    sequence_s, update_s = fmean(passes[1:]) / micro, fmean(updates[1:])
    sizes = (recipe.batch.size_at((point + 0.5) / RAMP_POINTS) for point in range(RAMP_POINTS))
    return recipe.model.length * fmean(size / (size * sequence_s + update_s) for size in sizes)


def memory_bytes(recipe: Recipe, device: DeviceSpec, hardware: Hardware, compiled: bool) -> int:
    """Estimate the memory of the training state and of one pass's activations."""
    sequence = _bytes_per_sequence(recipe, hardware)
    state = recipe.params.total * STATE_BYTES_PER_PARAM
    fits = math.floor((memory.USABLE_SHARE * device.total_bytes - state) / sequence)
    micro = memory.micro_batch_size(recipe, fits, device.is_gpu, 1, compiled)
    return round(state + sequence * min(recipe.batch.micro or micro, recipe.batch.size))


def _bytes_per_sequence(recipe: Recipe, hardware: Hardware) -> float:
    """Extrapolate from two shallow copies, since the whole model may not fit on this machine.

    They have 1 and 2 layers, or else 2 and 4 and so on: some stacks need a least or an even depth.
    """

    def measure(each: Recipe) -> float:
        with hardware.in_use():
            return memory.bytes_per_sequence(TrainingStep.for_timing(each, hardware))

    depth, few = recipe.model.depth, 1
    while 2 * few < depth:
        try:
            copies = [validated(recipe.with_model(depth=layers)) for layers in (few, 2 * few)]
        except UserError:
            few *= 2
        else:
            shallow, deeper = map(measure, copies)
            return shallow + (depth - few) * (deeper - shallow) / few
    return measure(recipe)
