"""Short timings before the clock starts. They change no weight."""

import time
from collections.abc import Callable
from statistics import median

import torch

from budgetlm.runs.schema import Calibration
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.step import TrainingStep

MATRIX_SIDE = {"cpu": 1024, "cuda": 4096}
PROBE_SIZE = {"cpu": 8, "cuda": 64}
ENOUGH_S, ENOUGH_REPEATS = 0.2, 25
MOST_S = 5.0
"""A run on the clock is timed for a second per minute: a shared machine's speed wanders."""


@torch.no_grad()
def calibrate(step: TrainingStep, budget_s: float | None) -> Calibration:
    """Time the device on a large matrix product, and the model on one sequence."""
    product, flops = matrix_product(step.hardware)
    product_s = typical_s(product, step.hardware, min(MOST_S, (budget_s or 0) / 60))
    return Calibration(matmul_flops_per_s=flops / product_s, latency_ms=latency_ms(step))


def matrix_product(hardware: Hardware) -> tuple[Callable[[], object], int]:
    """Return a fixed large product at the run's precision, and its FLOPs."""
    side = MATRIX_SIDE[hardware.device.type]
    matrix = torch.randn(side, side, device=hardware.device).to(hardware.dtype)
    return lambda: matrix @ matrix, 2 * side**3


@torch.no_grad()
def latency_ms(step: TrainingStep) -> float:
    """Time the model's forward pass over one sequence."""
    batch = step.first_batch(1)
    step.model.eval()
    with step.hardware.autocast():
        forward_s = typical_s(lambda: step.objective.infer(step.model, batch), step.hardware)
    step.model.train()
    return 1000 * forward_s


def seconds_per_sequence(step: TrainingStep, micro: int) -> float:
    """Time an eager forward and backward pass, and divide by its batch size."""
    size = min(micro, PROBE_SIZE[step.hardware.device.type])
    batch = step.first_batch(size)

    def both_passes() -> None:
        step.backward(batch, range(size), size, 0.0)
        step.model.zero_grad()

    return typical_s(both_passes, step.hardware) / size


def typical_s(work: Callable[[], object], hardware: Hardware, least_s: float = 0.0) -> float:
    """Return the median time of some work, without the first call, which sets kernels up."""
    times: list[float] = []
    spent_s = 0.0
    while spent_s <= least_s or (spent_s < ENOUGH_S and len(times) <= ENOUGH_REPEATS):
        began = time.perf_counter()
        work()
        hardware.synchronize()
        times.append(time.perf_counter() - began)
        spent_s += times[-1] if len(times) > 1 else 0
    return median(times[1:])
