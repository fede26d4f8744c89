"""Bring every process of a team to the same part of the same run."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from budgetlm.errors import UserError
from budgetlm.runs.schema import Result
from budgetlm.training.distributed.process_group import Team
from budgetlm.training.session import Part, Session

SetUp = Callable[[ExitStack], Part | Result]
"""The leader's work before training. It gives a `Result` if there is nothing left to train."""


def launch(team: Team, set_up: SetUp) -> Result:
    if team.rank:
        return follow(team)
    with ExitStack() as stack:
        if team.address is not None:
            stack.enter_context(team.connected())
        try:
            part = set_up(stack)
        except UserError as error:
            if team.address is not None:
                team.share(error)
            raise
        if team.address is None and team.size > 1:
            if isinstance(part, Result):
                return part
            stack.enter_context(team.started())
        return _take(team.share(part), team)


def follow(team: Team) -> Result:
    logging.getLogger("budgetlm").setLevel(logging.ERROR)  # the leader speaks for all
    with team.connected():
        return _take(team.share(), team)


def _take(part: Part | Result | UserError, team: Team) -> Result:
    if isinstance(part, UserError):
        raise part
    return part if isinstance(part, Result) else Session(part, team).train()
