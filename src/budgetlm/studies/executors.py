"""Where a sweep's processes run: on this machine's devices, or on a cluster through submitit."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Any, Protocol

import torch

from budgetlm.errors import UserError, first_line, suggest
from budgetlm.runtime.hardware import Hardware
from budgetlm.studies.sweep_plan import Phase, Trial
from budgetlm.studies.worker import work

CLUSTERS = {"slurm": 16, "local": 1}
"""How many jobs each has in its queue at once, unless the user says."""
SPARE_MINUTES, EVALUATION_MINUTES = 20, 12 * 60
ASK_SLURM_EVERY_S = 30.0


class Process(Protocol):
    def done(self) -> bool: ...

    def stop(self) -> None: ...

    def failure(self) -> str:
        """Why it ended without an outcome."""


class Executor(Protocol):
    machine: str
    device: str

    def slots(self, phase: Phase) -> int: ...

    def start(self, folder: Path, job: Trial, phase: Phase, slot: int, seconds: float) -> Process:
        """`seconds` is what its training is expected to take."""


class Local:
    """One run on each GPU. On a CPU one at a time, unless `jobs` share out its threads."""

    def __init__(self, hardware: Hardware, every_gpu: bool, jobs: int | None = None) -> None:
        self.device, self.gpus = hardware.device.type, list[str]()
        self.jobs, threads = jobs or 1, torch.get_num_threads()
        if jobs and hardware.is_gpu:
            raise UserError("Each GPU takes one run at a time. Drop --jobs, or add --cluster.")
        if self.jobs > threads:
            raise UserError(f"Each run needs a thread, and there are {threads}. Lower --jobs.")
        self.machine = f"{hardware.name}, {threads // self.jobs} thread(s)"
        self.machine += " each" * (self.jobs > 1)
        if hardware.is_gpu:
            count, self.machine = torch.cuda.device_count(), hardware.name
            indexes = range(count) if every_gpu else [hardware.device.index]
            if len(names := {torch.cuda.get_device_name(index) for index in indexes}) > 1:
                raise UserError(
                    f"The GPUs are unlike ({', '.join(sorted(names))}), so their runs would not "
                    "compare. Choose with --device cuda:N or CUDA_VISIBLE_DEVICES."
                )
            shown = os.environ.get("CUDA_VISIBLE_DEVICES")
            self.gpus = [shown.split(",")[i].strip() if shown else str(i) for i in indexes]

    def slots(self, phase: Phase) -> int:
        return len(self.gpus) or (
            self.jobs if phase == "train" else min(8, torch.get_num_threads())
        )

    def start(self, folder: Path, job: Trial, phase: Phase, slot: int, seconds: float) -> Process:
        threads = torch.get_num_threads() // self.slots(phase)
        own = {"OMP_NUM_THREADS": str(max(1, threads))}
        own |= {"CUDA_VISIBLE_DEVICES": self.gpus[slot]} if self.gpus else {}
        command = [sys.executable, "-m", work.__module__, str(folder), job.id, phase]
        return _Child(command, os.environ | own, folder / "logs" / f"{job.id}.log")


class _Child:
    def __init__(self, command: list[str], env: Mapping[str, str], log: Path) -> None:
        self.log = log
        log.parent.mkdir(exist_ok=True)
        with log.open("ab") as file:
            # In a session of its own, so that the terminal's Ctrl-C goes to the sweep only.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=env,
                start_new_session=True,
            )

    def done(self) -> bool:
        return self.process.poll() is not None

    def stop(self) -> None:
        self.process.communicate()  # closing its input makes it save and exit

    def failure(self) -> str:
        return f"Its process ended with status {self.process.returncode}. See logs/{self.log.name}."


class Cluster:
    def __init__(self, kind: str, device: str, options: Mapping[str, Any], jobs: int | None):
        if kind not in CLUSTERS:
            raise UserError(f"There is no cluster {kind}. {suggest(kind, CLUSTERS)}")
        if find_spec("submitit") is None:
            raise UserError("--cluster needs submitit. Run: pip install submitit")
        if kind == "slurm" and not which("sbatch"):
            raise UserError("--cluster slurm needs sbatch on PATH. Start it on a login node.")
        self.kind, self.options, self.jobs = kind, dict(options), jobs or CLUSTERS[kind]
        self.machine, self.device = f"a {kind} cluster", device

    def slots(self, phase: Phase) -> int:
        return self.jobs

    def start(self, folder: Path, job: Trial, phase: Phase, slot: int, seconds: float) -> Process:
        import submitit

        # A time budget is exact. What tokens take is an estimate, and gets room to be wrong.
        minutes = math.ceil(seconds / 60 * (1 if job.budget.seconds else 3)) + SPARE_MINUTES
        usual = {
            "name": "budgetlm",
            "timeout_min": minutes if phase == "train" else EVALUATION_MINUTES,
        } | ({"gpus_per_node": 1, "cpus_per_task": 4} if self.device == "cuda" else {})
        executor = submitit.AutoExecutor(folder / "logs", cluster=self.kind)
        try:
            executor.update_parameters(**usual | self.options)
            submitted = executor.submit(work, str(folder), job.id, phase)
            return _OnSlurm(submitted) if self.kind == "slurm" else _Submitted(submitted)
        except (NameError, ValueError, AssertionError, RuntimeError) as error:
            cause = first_line(error)
            raise UserError(f"The job was not submitted ({cause}). Check --cluster-set.") from None


class _Submitted:
    def __init__(self, job: Any) -> None:
        self.job = job

    def done(self) -> bool:
        return bool(self.job.done())

    def stop(self) -> None:
        if not self.done():
            self.job.cancel(check=False)

    def failure(self) -> str:
        return f"Job {self.job.job_id} ended early. See logs/{self.job.paths.stderr.name}."


class _OnSlurm(_Submitted):
    """submitit asks `sacct`, so without accounting it would wait for a killed job for ever."""

    def __init__(self, job: Any) -> None:
        super().__init__(job)
        self.asked, self.gone = time.monotonic(), False

    def done(self) -> bool:
        if not self.gone and time.monotonic() - self.asked >= ASK_SLURM_EVERY_S:
            command = ["squeue", "--noheader", "--jobs", self.job.job_id]
            queue = subprocess.run(command, capture_output=True, text=True)
            forgotten = "Invalid job id" in queue.stderr
            self.gone = forgotten or not (queue.returncode or queue.stdout.strip())
            self.asked = time.monotonic()
        return self.gone or self.job.paths.result_pickle.exists()
