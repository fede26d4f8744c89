"""Keep other libraries' progress bars and chatter out of a normal run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logs_from(level: int, *names: str) -> Iterator[None]:
    """Silence these loggers below `level` inside the block."""
    before = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in before:
            logger.setLevel(level)
        yield
    finally:
        for logger, was in before.items():
            logger.setLevel(was)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars, and its report on an unused pretraining head."""
    import transformers

    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with logs_from(logging.ERROR, "transformers", "huggingface_hub"):
            yield
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
