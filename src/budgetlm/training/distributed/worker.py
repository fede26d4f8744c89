"""The program of each rank above 0 that `--devices N` starts."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from budgetlm.errors import UserError
from budgetlm.runtime.processes import when_parent_lets_go
from budgetlm.training.distributed.launch import follow
from budgetlm.training.distributed.process_group import local_group
from budgetlm.training.session import Interrupted


def main(rendezvous: str, size: str, rank: str) -> None:
    when_parent_lets_go(lambda: os._exit(0))
    (Path(rendezvous) / f"ready-{rank}").touch()
    with suppress(Interrupted, UserError):  # rank 0 reports both
        follow(local_group(rendezvous, int(size), int(rank)))


if __name__ == "__main__":
    main(*sys.argv[1:])
