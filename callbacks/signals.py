"""Turn Ctrl-C, SIGTERM and a cluster's warnings into a clean stop after the current step."""

import signal
import threading
import time
from types import FrameType
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from budgetlm.callbacks.budget import ends_step

# A wrapper such as `timeout` may deliver one signal twice.
INSIST_AFTER_S = 2.0
WARNINGS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
"""What Slurm's `--signal` and submitit send some time before they end a job."""


class SignalCallback(Callback):
    """Stops all ranks together when any of them is signalled. `received` names the signal.

    It answers Ctrl-C, SIGTERM, SIGUSR1 and SIGUSR2. `fit` then returns normally, so `on_train_end`
    hooks can save. Lightning's own handling exits with 0 on SIGTERM, and stops in the middle of a
    step on Ctrl-C. A later Ctrl-C stops at once. A closed terminal (SIGHUP) is ignored. Lightning
    puts the old handlers back after `fit`.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._pending = 0
        self._pending_since = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.received, self._pending = None, 0
        if threading.current_thread() is not threading.main_thread():
            return
        for number in signal.SIGINT, signal.SIGTERM, *WARNINGS:
            signal.signal(number, self._note)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if trainer.received_sigterm:  # in the moment when Lightning's handler was in place
            raise SystemExit(128 + signal.SIGTERM)

    def pass_on_warning(self) -> None:
        """After `fit`, give a warning to the program's own handler. submitit's requeues the job."""
        number = self.received or 0
        if number in WARNINGS and callable(handler := signal.getsignal(number)):
            handler(number, None)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self._pending:
            self._pending, self._pending_since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._pending_since > INSIST_AFTER_S:
            raise KeyboardInterrupt

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not ends_step(trainer, batch_idx):
            return
        if trainer.strategy.reduce_boolean_decision(bool(self._pending), all=False):
            self.received = self._pending or signal.SIGTERM
            trainer.should_stop = True
