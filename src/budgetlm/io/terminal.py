"""Terminal output that may fail without ending a run."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

ONCE = {"once": True}
"""The `extra` of a log message that a command shows only the first time."""


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # Python flushes once more at exit, and would turn that failure into the exit status.
            with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        """Do nothing, since every write is flushed already."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def forgiving(stream: TextIO) -> TextIO:
    """Wrap a stream so that a closed terminal or a broken pipe only loses the text."""
    return cast(TextIO, _Forgiving(stream))


def outlive_the_terminal() -> None:
    """Keep this process running, and its output from failing, if the terminal closes."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdout, sys.stderr = forgiving(sys.stdout), forgiving(sys.stderr)


class _CurrentStderr(logging.Handler):
    """Looks up `sys.stderr` for each message, so that a live bar can print it above itself."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := self.format(record)) not in self._said:
            print(text, file=forgiving(sys.stderr))
        if getattr(record, "once", False):
            self._said.add(text)


@contextmanager
def messages_shown() -> Iterator[None]:
    """Print budgetlm's log to stderr, unless the program has given that logger a handler."""
    log = logging.getLogger("budgetlm")
    before = log.handlers, log.level, log.propagate
    if not log.handlers:
        log.handlers, log.propagate = [_CurrentStderr()], False
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)
