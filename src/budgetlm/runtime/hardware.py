"""The device that a run uses, and the precision that suits it."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal, TypeVar, cast

import psutil
import torch
from lightning_utilities import apply_to_collection

from budgetlm.errors import UserError, suggest
from budgetlm.runtime.private_apis import onednn_supports_bf16

BatchT = TypeVar("BatchT")
Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision in which it computes."""

    device: torch.device
    precision: Precision

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def name(self) -> str:
        if self.is_gpu:
            return torch.cuda.get_device_name(self.device)
        return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())

    def autocast(self) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make this the current device, and give the caller its random state back afterwards."""
        if not self.is_gpu:
            _keep_freed_memory()
        current = torch.cuda.device(self.device) if self.is_gpu else nullcontext()
        with current, torch.random.fork_rng(devices=[self.device] if self.is_gpu else []):
            yield

    def seed(self, seed: int) -> None:
        """Seed the CPU and this device. `torch.manual_seed` is slow: it visits every backend."""
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.manual_seed(seed)

    def synchronize(self) -> None:
        """Wait for queued work, so that a reading of the time includes it."""
        if self.is_gpu:
            torch.cuda.synchronize(self.device)

    @property
    def total_bytes(self) -> int:
        if self.is_gpu:
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    def free_bytes(self) -> int:
        """Return the memory that is free, after releasing what torch has cached on a GPU."""
        if self.is_gpu:
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info(self.device)[0]
        return psutil.virtual_memory().available


def to_device(batch: BatchT, device: torch.device) -> BatchT:
    """Copy every tensor in a nest of tuples, lists and dicts from the CPU to a device."""
    if device.type == "cpu":
        return batch
    # From pinned memory, a copy does not make the host wait for the GPU.
    return apply_to_collection(
        batch, torch.Tensor, lambda tensor: tensor.pin_memory().to(device, non_blocking=True)
    )


def _keep_freed_memory() -> None:
    """Stop glibc from giving each step's large tensors back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 2**25)
        mallopt(trim_threshold, 2**30)


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Resolve `--device` and `--precision`, or raise a UserError if they cannot be had."""
    chosen = _choose_device(device)
    if precision == "auto":
        return Hardware(chosen, _native_precision(chosen))
    if precision not in DTYPES:
        raise UserError(f"Unknown precision {precision!r}. {suggest(precision, ['auto', *DTYPES])}")
    return Hardware(chosen, cast(Precision, precision))


def _choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if match is None:
        raise UserError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        cause = f"torch sees {count} GPUs" if torch.version.cuda else "this torch is a CPU build"
        raise UserError(
            f"Device {name} is not available: {cause}. "
            "Check the driver and the torch build, or use --device cpu."
        )
    return torch.device("cuda", index)


def _native_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Emulated bf16 is several times slower than fp32. Only oneDNN's own test notices a capped
    # instruction set, and only the flags tell native from emulated.
    flags = torch.cpu.get_capabilities()
    native = flags.get("avx512_bf16") or flags.get("amx_bf16")
    return "bf16" if native and onednn_supports_bf16() else "fp32"
