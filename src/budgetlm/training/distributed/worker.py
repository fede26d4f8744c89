"""One of the other processes that `--devices N` starts."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from budgetlm.errors import UserError
from budgetlm.training.distributed.launch import follow
from budgetlm.training.distributed.process_group import local_group
from budgetlm.training.session import Interrupted


def _end_with_leader() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the leader closes the pipe, or is killed
    os._exit(0)


def main(meeting: str, size: str, rank: str) -> None:
    threading.Thread(target=_end_with_leader, daemon=True).start()
    (Path(meeting) / f"ready-{rank}").touch()
    with suppress(Interrupted, UserError):  # the leader reports both
        follow(local_group(meeting, int(size), int(rank)))


if __name__ == "__main__":
    main(*sys.argv[1:])
