"""How fast a device is expected to train, from its specification and never from a timing."""

import math
import re
from dataclasses import dataclass

import torch

from budgetlm.errors import UserError, suggest
from budgetlm.runtime.hardware import Hardware

# The name that the driver gives, without its brand; dense 16-bit TFLOP/s with fp32 sums, as NVIDIA
# publishes them; and gigabytes.
COMMON = {
    "t4": ("T4", 65, 16),
    "v100": ("V100-SXM2-..GB", 125, 16),
    "rtx2080ti": ("RTX 2080 Ti", 54, 11),
    "rtx3060": ("RTX 3060", 25, 12),
    "rtx3070": ("RTX 3070", 41, 8),
    "rtx3080": ("RTX 3080", 60, 10),
    "rtx3090": ("RTX 3090", 71, 24),
    "rtx4060": ("RTX 4060", 30, 8),
    "rtx4070": ("RTX 4070", 58, 12),
    "rtx4080": ("RTX 4080", 97, 16),
    "rtx4090": ("RTX 4090", 165, 24),
    "rtx5090": ("RTX 5090", 210, 32),
    "a4000": ("RTX A4000", 77, 16),
    "a5000": ("RTX A5000", 111, 24),
    "a6000": ("RTX A6000", 155, 48),
    "a10": ("A10", 125, 24),
    "l4": ("L4", 121, 24),
    "l40s": ("L40S", 362, 48),
    "a100": ("A100.*", 312, 40),
    "h100": ("H100 80GB HBM3", 989, 80),
    "h200": ("H200", 989, 141),
}
GPU_UTILISATION = 0.4
# For other cards: the rate of one multiprocessor in a typical card of each compute capability.
GPU_CORE_FLOPS = {(0, 0): 0.3e12, (7, 0): 1e12, (8, 0): 2.9e12, (8, 6): 1.3e12, (9, 0): 7.5e12}
GPU_CORE_FLOPS |= {(10, 0): 15e12, (11, 0): 1.3e12}
CPU_THREAD_FLOPS = {"fp32": 40e9, "bf16": 60e9, "fp16": 40e9}
"""Small models gain about the square root of their threads."""


@dataclass(frozen=True)
class DeviceSpec:
    """A GPU, or a CPU that stands in for one."""

    name: str
    is_gpu: bool
    flops_per_s: float
    total_bytes: int


def named_device(name: str) -> DeviceSpec:
    key = re.sub(r"nvidia|geforce|tesla|[\W_]", "", name.lower())
    for known in (key, f"rtx{key}", key.removeprefix("rtx")):
        if known in COMMON:
            _, tflops, gigabytes = COMMON[known]
            return DeviceSpec(known, True, 1e12 * tflops * GPU_UTILISATION, gigabytes * 10**9)
    raise UserError(f"The table of cards has no {name}. {suggest(key, COMMON)}")


def device_spec(hardware: Hardware) -> DeviceSpec:
    if hardware.is_gpu:
        rate = _peak_flops_per_s(hardware) * GPU_UTILISATION
    else:
        rate = CPU_THREAD_FLOPS[hardware.precision] * math.sqrt(torch.get_num_threads())
    return DeviceSpec(hardware.name, hardware.is_gpu, rate, hardware.total_bytes)


def _peak_flops_per_s(hardware: Hardware) -> float:
    found = torch.cuda.get_device_properties(hardware.device)
    if hardware.precision == "fp32":
        return GPU_CORE_FLOPS[0, 0] * found.multi_processor_count
    for pattern, tflops, _ in COMMON.values():
        if re.fullmatch(f"(NVIDIA |GeForce |Tesla )*{pattern}", hardware.name):
            return 1e12 * tflops
    generation = max(known for known in GPU_CORE_FLOPS if known <= (found.major, found.minor))
    return GPU_CORE_FLOPS[generation] * found.multi_processor_count
