"""Bring every process of a team to the same part of the same run."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from budgetlm.errors import UserError
from budgetlm.runs.schema import Result
from budgetlm.training.distributed.process_group import ProcessGroup
from budgetlm.training.session import Segment, Session

SetUp = Callable[[ExitStack], Segment | Result]
"""The leader's work before training. It gives a `Result` if there is nothing left to train."""


def launch(group: ProcessGroup, set_up: SetUp) -> Result:
    if group.rank:
        return follow(group)
    with ExitStack() as stack:
        if group.address is not None:
            stack.enter_context(group.connected())
        try:
            part = set_up(stack)
        except UserError as error:
            if group.address is not None:
                group.share(error)
            raise
        if group.address is None and group.size > 1:
            if isinstance(part, Result):
                return part
            stack.enter_context(group.started())
        return _take(group.share(part), group)


def follow(group: ProcessGroup) -> Result:
    logging.getLogger("budgetlm").setLevel(logging.ERROR)  # the leader speaks for all
    with group.connected():
        return _take(group.share(), group)


def _take(part: Segment | Result | UserError, group: ProcessGroup) -> Result:
    if isinstance(part, UserError):
        raise part
    return part if isinstance(part, Result) else Session(part, group).train()
