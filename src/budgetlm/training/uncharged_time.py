"""What a run has used outside its clock, added up over all its sessions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from lightning.pytorch import Callback

from budgetlm.runtime.suspend import paused_s


class UnchargedTime(Callback):
    """Adds up free time by purpose. It is a callback so that checkpoints store it."""

    def __init__(self, free_s: dict[str, float], setup: str, threads: int) -> None:
        self._free_s, self.threads = dict(free_s), threads
        self.setups = [setup]
        """The count, name and precision of the devices, each time that they changed."""
        self.compile_cache: Literal["cold", "warm"] | None = None
        """As the first session found it. A later one finds the run's own work there."""
        self._paused_before_s = paused_s()

    @property
    def state_key(self) -> str:
        return "Ledger"  # the name under which checkpoints store it

    @property
    def free_s(self) -> dict[str, float]:
        paused = self._free_s.get("paused", 0.0) + paused_s() - self._paused_before_s
        return self._free_s | ({"paused": paused} if paused else {})

    def add(self, purpose: str, seconds: float) -> None:
        self._free_s[purpose] = self._free_s.get(purpose, 0.0) + seconds

    @contextmanager
    def free(self, purpose: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.add(purpose, time.monotonic() - began)

    def state_dict(self) -> dict[str, Any]:
        state = {"free_s": self.free_s, "setups": self.setups, "threads": self.threads}
        return state | {"compile_cache": self.compile_cache}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for purpose, seconds in state_dict["free_s"].items():
            self.add(purpose, seconds)
        earlier = state_dict["setups"]
        self.setups = earlier if earlier[-1:] == self.setups else earlier + self.setups
        self.threads = max(self.threads, state_dict["threads"])
        self.compile_cache = state_dict.get("compile_cache", self.compile_cache)
