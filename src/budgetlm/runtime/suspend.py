"""Monotonic time that stands still while the process is not running.

`time.monotonic` goes on through Ctrl-Z, a paused virtual machine and, on some systems, a closed
lid. A thread that looks at the time twice a second notices such a gap afterwards.
"""

import threading
import time
from collections.abc import Callable

HEARTBEAT_S = 0.5
SHORTEST_PAUSE_S = 2.0


class SuspendAwareTimer:
    """Reads monotonic time, less the gaps in which the process did not run."""

    def __init__(
        self,
        monotonic: Callable[[], float] = time.monotonic,
        cpu_time: Callable[[], float] = time.process_time,
    ) -> None:
        self.paused_s = 0.0
        self._monotonic, self._cpu_time = monotonic, cpu_time
        self._last = (monotonic(), cpu_time())
        self._lock = threading.Lock()

    def read(self) -> float:
        with self._lock:
            now, cpu = self._monotonic(), self._cpu_time()
            # A call that holds the interpreter also silences the thread, but it uses the CPU.
            idle_s = (now - self._last[0]) - (cpu - self._last[1])
            if idle_s > SHORTEST_PAUSE_S:
                self.paused_s += idle_s
            self._last = (now, cpu)
            return now - self.paused_s

    def beat(self) -> None:
        """Read the time for ever, so that only a pause leaves a long gap between readings."""
        while True:
            time.sleep(HEARTBEAT_S)
            self.read()


_running: tuple[SuspendAwareTimer, threading.Thread] | None = None


def _timer() -> SuspendAwareTimer:
    global _running
    if _running is None or not _running[1].is_alive():  # a forked child has lost the thread
        timer = SuspendAwareTimer()
        _running = (timer, threading.Thread(target=timer.beat, name="budgetlm-awake", daemon=True))
        _running[1].start()
    return _running[0]


def awake_s() -> float:
    """Return monotonic seconds that leave out the time for which this process was suspended."""
    return _timer().read()


def paused_s() -> float:
    """Return all the time that `awake_s` has left out in this process."""
    return _timer().paused_s
