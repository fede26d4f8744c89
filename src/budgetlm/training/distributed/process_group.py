"""The processes of one run: started here for `--devices N`, or by torchrun or Slurm."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from budgetlm.errors import UserError
from budgetlm.runtime.drivers import cuda_problem
from budgetlm.runtime.hardware import Hardware
from budgetlm.runtime.private_apis import slurm_environment
from budgetlm.runtime.processes import start_child, stop_child

WORKER = "budgetlm.training.distributed.worker"
MOST_DEVICES = 1024
# The others wait while rank 0 prepares a corpus. A rank that dies is noticed at once.
PATIENCE = timedelta(hours=24)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that train one run. By default it is alone."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    address: str | None = None
    """Where the ranks connect, or None if rank 0 has yet to start the others."""

    @classmethod
    def find(cls, devices: int | None, usual: int = 1) -> "ProcessGroup":
        """Return the group of the launcher that started this process, or else one to start."""
        if devices is not None and not 1 <= devices <= MOST_DEVICES:
            raise UserError(f"--devices must be between 1 and {MOST_DEVICES}, not {devices}.")
        if devices is None and not 1 <= usual <= MOST_DEVICES:
            raise UserError(f"A run cannot have {usual} devices. Give their number with --devices.")
        env = os.environ
        if {"RANK", "MASTER_ADDR"} <= env.keys() and int(env.get("WORLD_SIZE", 1)) > 1:
            local_rank = int(env.get("LOCAL_RANK", 0))
            group = cls(int(env["RANK"]), int(env["WORLD_SIZE"]), local_rank, "env://")
        elif int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:  # set by srun, but not by sbatch alone
            slurm = slurm_environment()
            address = f"tcp://{slurm.main_address}:{slurm.main_port}"
            tasks = int(env["SLURM_STEP_NUM_TASKS"])
            group = cls(slurm.global_rank(), tasks, slurm.local_rank(), address)
        else:
            return cls(size=devices or usual)
        if devices not in (None, group.size):
            raise UserError(
                f"The launcher started {group.size} processes, but --devices is {devices}. "
                "Leave --devices out."
            )
        return group

    def own(self, hardware: Hardware) -> Hardware:
        """Return this process's device. Slurm may show each task only its own GPU."""
        if not hardware.is_gpu or self.size == 1:
            return hardware
        count, first = torch.cuda.device_count(), hardware.device.index
        if self.address is None and first + self.size > count:
            raise UserError(
                f"--devices {self.size} needs more than the {count} GPUs that torch sees."
            )
        if self.address is None:  # the other ranks start only after the download
            for index in range(first + 1, first + self.size):
                if problem := cuda_problem(index):
                    raise UserError(f"--devices {self.size} needs cuda:{index}. {problem}")
        return Hardware(torch.device("cuda", (first + self.local_rank) % count), hardware.precision)

    def share(self, value: Any = None) -> Any:
        """Return rank 0's value on every rank."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        return box[0]

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Connect to the other ranks. If one of them dies, the block raises a UserError."""
        gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if gpus else "gloo",
            init_method=self.address,
            rank=self.rank,
            world_size=self.size,
            timeout=PATIENCE,
        )
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
                raise
            raise UserError(
                "Another process of this run ended early. `budgetlm resume` carries on from the "
                "last checkpoint."
            ) from None
        finally:
            dist.destroy_process_group()

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start the other ranks on this machine, and connect to them."""
        threads = torch.get_num_threads()
        each = max(1, threads // self.size)
        with tempfile.TemporaryDirectory(prefix="budgetlm-") as rendezvous:
            env = {"OMP_NUM_THREADS": str(each)}
            workers = [
                start_child(WORKER, rendezvous, self.size, rank, env=env, uses_lightning=True)
                for rank in range(1, self.size)
            ]
            try:
                torch.set_num_threads(each)
                while len(list(Path(rendezvous).glob("ready-*"))) < len(workers):
                    if any(worker.poll() is not None for worker in workers):
                        raise UserError("A second process could not start. Its message is above.")
                    time.sleep(0.05)
                with local_group(rendezvous, self.size, 0).connected():
                    yield
            finally:
                torch.set_num_threads(threads)
                for worker in workers:
                    stop_child(worker)


def local_group(rendezvous: str, size: int, rank: int) -> ProcessGroup:
    """Return one rank's view of a group that connects through a folder on this machine."""
    return ProcessGroup(rank, size, rank, (Path(rendezvous) / "store").as_uri())
