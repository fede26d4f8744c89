"""Bring every process of a group to train with the same configuration."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from lightning.pytorch import Callback

from budgetlm.errors import UserError
from budgetlm.runs.schema import Result, RunConfig
from budgetlm.training.distributed.process_group import ProcessGroup
from budgetlm.training.session import Session

SetUp = Callable[[ExitStack], RunConfig | Result]
"""Rank 0's work before training. It returns a `Result` if there is nothing left to train."""


def launch(group: ProcessGroup, set_up: SetUp, callbacks: Sequence[Callback] = ()) -> Result:
    """Set the run up on rank 0, start the other ranks unless a launcher has, and train."""
    if group.rank:
        return follow(group, callbacks)
    with ExitStack() as stack:
        if group.address is not None:
            stack.enter_context(group.connected())
        try:
            work = set_up(stack)
        except UserError as error:
            if group.address is not None:
                group.share(error)
            raise
        if group.address is None and group.size > 1:
            if isinstance(work, Result):
                return work
            stack.enter_context(group.started())
        return _train(group.share(work), group, callbacks)


def follow(group: ProcessGroup, callbacks: Sequence[Callback] = ()) -> Result:
    """Wait for rank 0's configuration, and train with it."""
    logging.getLogger("budgetlm").setLevel(logging.ERROR)  # rank 0 speaks for all
    with group.connected():
        return _train(group.share(), group, callbacks)


def _train(
    work: RunConfig | Result | UserError, group: ProcessGroup, callbacks: Sequence[Callback]
) -> Result:
    if isinstance(work, UserError):
        raise work
    return work if isinstance(work, Result) else Session(work, group, callbacks).train()
