"""Run each training loop in a process of its own, with its own memory and compiled code."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from budgetlm.benchmarking.entries import Entry, Start
from budgetlm.errors import UserError
from budgetlm.runtime.processes import only_gpu, start_child

WORKER = "budgetlm.benchmarking.worker"


class Failed(UserError):
    """A training loop could not run on this machine."""


class Contender:
    """A running training loop, which takes one step whenever it is asked to."""

    def __init__(self, entry: Entry, process: subprocess.Popen[str], log: Path) -> None:
        self.entry, self._process, self._log = entry, process, log
        self.start = Start.model_validate_json(self._ask(entry.model_dump_json()))

    def step_s(self) -> float:
        """Have the loop take one step, and return its seconds."""
        return float(self._ask("step"))

    def _ask(self, line: str) -> str:
        assert self._process.stdin and self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return reply
        code, lines = self._process.wait(), self._log.read_text(errors="replace").splitlines()
        errors = [each for each in lines if "Error" in each and not each.startswith(" ")]
        cause = errors[-1].partition(": ")[2][:300] if errors else f"exit code {code}"
        raise Failed(f"{self.entry.label} failed: {cause}")


@contextmanager
def contender(entry: Entry) -> Iterator[Contender]:
    """Start an entry's process, wait until it has warmed up, and kill it afterwards."""
    env = {}
    if entry.device.startswith("cuda"):  # Trainer would take every GPU that it can see
        env = only_gpu(int(entry.device.partition(":")[2]))
        entry = entry.model_copy(update={"device": "cuda:0"})
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as errors:
        process = start_child(
            WORKER, folder, env=env, stdout=subprocess.PIPE, stderr=errors, own_session=False
        )
        with process:
            try:
                yield Contender(entry, process, log)
            finally:
                process.kill()
