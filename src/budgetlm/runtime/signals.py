"""Let SIGTERM unwind a command as Ctrl-C does, so that it can stop its jobs and tidy up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM stopped the work."""

    signal = signal.SIGTERM


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a wrapper may deliver one signal twice
    raise Terminated


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` in the block when SIGTERM arrives."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
