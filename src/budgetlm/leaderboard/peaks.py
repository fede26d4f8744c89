"""Arithmetic that a device cannot exceed. These are ceilings for spotting nonsense, not ratings."""

import re

from budgetlm.runs.schema import Result

# Dense 16-bit tensor TFLOP/s from NVIDIA's data sheets, for each family's fastest member.
GPU_TFLOPS = {
    "T4": 65,
    "V100S?": 130,
    "L4": 121,
    "A10": 125,
    "RTX 3090": 160,
    "A100": 312,
    "L40S?": 362,
    "G?H[12]00": 990,
}
ANY_GPU_TFLOPS = 2500  # Blackwell
CPU_THREAD_TFLOPS = 5  # Our estimate: AMX's 1,024 bf16 FLOPs a cycle, at nearly 5 GHz.
OVERCLOCK = 1.1


def peak_flops_per_s(result: Result) -> float:
    """Of one of the run's devices."""
    if result.device == "cpu":
        return 1e12 * CPU_THREAD_TFLOPS * result.threads
    listed = (
        tflops
        for name, tflops in GPU_TFLOPS.items()
        if re.search(rf"\b{name}\b", result.device_name)
    )
    return 1e12 * OVERCLOCK * max(listed, default=ANY_GPU_TFLOPS)
