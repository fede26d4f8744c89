"""Short timings before the clock starts. They change no weight."""

import time
from collections.abc import Callable
from statistics import median

import torch

from budgetlm.model.encoder import LanguageModel
from budgetlm.runs.schema import Calibration
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.batches import Batches

MATRIX_SIDE = {"cpu": 1024, "cuda": 4096}
PROBE_ROWS = {"cpu": 8, "cuda": 64}
ENOUGH_S, ENOUGH_REPEATS = 0.2, 25
MOST_S = 5.0
"""A run on the clock is timed for a second per minute: a shared machine's speed wanders."""


@torch.no_grad()
def calibrate(
    model: LanguageModel, stream: Batches, hardware: Hardware, budget_s: float | None
) -> Calibration:
    product, flops = matrix_product(hardware)
    product_s = typical_s(product, hardware, min(MOST_S, (budget_s or 0) / 60))
    latency = latency_ms(model, stream, hardware)
    return Calibration(matmul_flops_per_s=flops / product_s, latency_ms=latency)


def matrix_product(hardware: Hardware) -> tuple[Callable[[], object], int]:
    """A fixed large product at the run's precision, and its FLOPs."""
    side = MATRIX_SIDE[hardware.device.type]
    matrix = torch.randn(side, side, device=hardware.device).to(hardware.dtype)
    return lambda: matrix @ matrix, 2 * side**3


@torch.no_grad()
def latency_ms(model: LanguageModel, stream: Batches, hardware: Hardware) -> float:
    row = stream.examples(range(1), 0.0).ids.to(hardware.device)
    model.eval()
    with hardware.autocast():
        forward_s = typical_s(lambda: model.encoder(row), hardware)
    model.train()
    return 1000 * forward_s


def seconds_per_row(model: LanguageModel, stream: Batches, hardware: Hardware, micro: int) -> float:
    """Of an eager forward and backward pass."""
    rows = min(micro, PROBE_ROWS[hardware.device.type])
    inputs = stream.inputs(range(rows), 0.0).to(hardware.device)

    def both_passes() -> None:
        with hardware.autocast():
            summed, others = stream.recipe.objective.losses(model, inputs)
        sum(others, summed).backward()
        model.zero_grad()

    return typical_s(both_passes, hardware) / rows


def typical_s(work: Callable[[], object], hardware: Hardware, least_s: float = 0.0) -> float:
    """The first call sets kernels up, and is left out."""
    times: list[float] = []
    spent_s = 0.0
    while spent_s <= least_s or (spent_s < ENOUGH_S and len(times) <= ENOUGH_REPEATS):
        began = time.perf_counter()
        work()
        hardware.synchronize()
        times.append(time.perf_counter() - began)
        spent_s += times[-1] if len(times) > 1 else 0
    return median(times[1:])
