"""Keeping other libraries' progress bars and chatter out of a normal run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logs_from(level: int, *names: str) -> Iterator[None]:
    """Inside the block, these loggers say nothing below `level`."""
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
    """Without progress bars, or the report on a pretraining head that was left behind."""
    import transformers

    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with logs_from(logging.ERROR, "transformers", "huggingface_hub"):
            yield
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
