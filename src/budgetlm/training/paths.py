"""The optional ways to compute a step: checking the flags that pin them, and switching."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from budgetlm.errors import UserError, suggest
from budgetlm.model.compile import prefer_fused_attention
from budgetlm.runs.schema import Paths, Pins
from budgetlm.runtime import graphs, onednn
from budgetlm.runtime.hardware import Hardware
from budgetlm.runtime.workers import Workers, kernel_threads
from budgetlm.training.memory import fit_micro_batch, too_large
from budgetlm.training.passes import GraphedPasses, ParallelPasses
from budgetlm.training.step import TrainingStep

MOST_THREADS = 1024
GPU_ATTENTION = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}
CPU_ATTENTION = {"fused": True, "unfused": False}


def checked_pins(hardware: Hardware, **flags: Any) -> Pins:
    """Refuse a flag that this device cannot obey. `auto` and None leave a path to its trial."""
    given = {name: value for name, value in flags.items() if value not in (None, "auto")}
    for name in ("threads", "workers"):
        if type(count := given.get(name, 1)) is not int or not 1 <= count <= MOST_THREADS:
            raise UserError(f"--{name} must be a whole number from 1 to {MOST_THREADS}.")
    if "threads" in given and given["threads"] % given.get("workers", 1):
        raise UserError(
            "Workers share the threads equally. Make --threads a multiple of --workers."
        )
    if hardware.is_gpu and given.get("workers", 1) > 1:
        raise UserError("--workers is for a CPU. Leave it out, or add --device cpu.")
    if given.get("cuda_graphs") and not graphs.can_capture(hardware.device):
        raise UserError("--cuda-graphs needs an NVIDIA GPU. Leave it out.")
    offered = {
        "attention": list(GPU_ATTENTION if hardware.is_gpu else CPU_ATTENTION),
        "matmul": ["onednn"] if onednn.applies(hardware) else [],
    }
    for name, kinds in offered.items():
        if given.get(name, "default") not in (known := ["auto", "default", *kinds]):
            place = f"{'a GPU' if hardware.is_gpu else 'this CPU'} in {hardware.precision}"
            hint = suggest(str(given[name]), known)
            raise UserError(f"There is no --{name} {given[name]} for {place}. {hint}")
    switches = {name: bool(given[name]) for name in ("compile", "cuda_graphs") if name in given}
    return Pins.model_validate(given | switches)


def resumed_pins(stored: Pins, given: Pins, hardware: Hardware) -> Pins:
    """Keep each of a run's pins that no flag replaces, if it suits the device of today."""
    kept = given.model_dump(exclude_none=True)
    for name, value in stored.model_dump(exclude_none=True).items():
        with suppress(UserError):
            kept = checked_pins(hardware, **{name: value} | kept).model_dump(exclude_none=True)
    return Pins(**kept)


def first_paths(pins: Pins) -> Paths:
    """Return the plain paths, but for the pinned ones that need no setting up."""
    workers = pins.workers or 1
    return Paths(
        threads=pins.threads or max(1, torch.get_num_threads() // workers) * workers,
        workers=workers,
        matmul=pins.matmul or "default",
        attention=pins.attention or "default",
    )


class PathSwitch:
    """Puts a training step on some paths, and keeps what they need between uses."""

    def __init__(self, step: TrainingStep, ranks: int = 1) -> None:
        self.step, self.ranks, self._plain = step, ranks, step.passes
        self._teams: dict[tuple[int, int], Workers] = {}
        self._graphed: GraphedPasses | None = None
        self._sizes: dict[tuple[bool, int, bool], int] = {}
        self._most = {False: math.inf, True: math.inf}  # by whether the sequences are long
        self._compiled = False

    @staticmethod
    def pads(paths: Paths) -> bool:
        """Say whether every micro-batch must have one shape."""
        return paths.compile or paths.cuda_graphs

    def micro(self, paths: Paths) -> int:
        """Return the most sequences that a pass takes on these paths."""
        long = self.step.is_long
        key = long, paths.workers, self.pads(paths)
        if key not in self._sizes:
            # Both now, before compiled code or graphs hold any of the memory.
            for padded in (False, True):
                with self.eagerly(), torch.random.fork_rng([]), buffers_restored(self.step.model):
                    size = fit_micro_batch(self.step, self.ranks * paths.workers, padded)
                self._sizes[long, paths.workers, padded] = size
        return int(min(self._sizes[key], self._most[long]))

    def halve(self, failed: int) -> None:
        """Take fewer sequences at a time, after a pass of `failed` has run out of memory."""
        if failed == 1:
            raise too_large(self.step.hardware)
        self._most[self.step.is_long] = math.ceil(failed / 2)
        self.drop_graphs()

    def drop_graphs(self) -> None:
        self._graphed = None
        self.step.model.zero_grad()

    def compile(self, paths: Paths) -> None:
        """Compile both passes, in this thread alone. Call it inside `using(paths)`."""
        step, micro = self.step, self.micro(paths)
        self._compiled = True
        step.objective.compile(step.model)
        batch = step.first_batch(micro, padded=True)
        self._plain.run([step.micro_batch(batch, range(micro), micro, 0.0)])

    def eagerly(self) -> AbstractContextManager[Any]:
        """Turn compilation off, also for passes of another shape, which would be compiled again."""
        return torch.compiler.set_stance("force_eager") if self._compiled else nullcontext()

    @contextmanager
    def using(self, paths: Paths) -> Iterator[None]:
        step, each = self.step, paths.threads // paths.workers
        with ExitStack() as stack:
            stack.enter_context(kernel_threads(each))
            stack.callback(vars(step).update, passes=step.passes, workers=step.workers)
            if paths.workers > 1:
                key = paths.workers, each
                step.workers = self._teams.setdefault(key, Workers(*key))
                step.passes = ParallelPasses(self._plain, step.workers)
            if paths.cuda_graphs:
                step.passes = self._graphed = self._graphed or GraphedPasses(self._plain)
            if paths.matmul == "onednn":
                stack.enter_context(onednn.multiplying())
            if (first := GPU_ATTENTION.get(paths.attention)) is not None:
                order = dict.fromkeys([first, *GPU_ATTENTION.values(), SDPBackend.MATH])
                stack.enter_context(sdpa_kernel(list(order), set_priority=True))
            if paths.attention in CPU_ATTENTION:
                prefer_fused_attention(step.model, CPU_ATTENTION[paths.attention])
                stack.callback(prefer_fused_attention, step.model, None)
            if not paths.compile:
                stack.enter_context(self.eagerly())
            yield


@contextmanager
def buffers_restored(model: torch.nn.Module) -> Iterator[None]:
    """Undo what timed passes do to running statistics, since their number differs between runs."""
    before = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(model.buffers(), before, strict=True):
            buffer.copy_(value)
