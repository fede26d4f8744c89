"""The program that runs one training loop: `python -m budgetlm.benchmarking.worker FOLDER`."""

import os
import sys
from pathlib import Path

import torch

from budgetlm.benchmarking.entries import PEERS, Entry
from budgetlm.benchmarking.turns import pacer
from budgetlm.runtime.hardware import choose_hardware


def main(folder: Path) -> None:
    # Libraries print, so the replies get standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    entry = Entry.model_validate_json(sys.stdin.readline())
    torch.set_num_threads(entry.threads)
    hardware = choose_hardware(entry.device, entry.precision)
    if entry.loop in PEERS:
        from budgetlm.benchmarking.peers import trainer_run as run
    else:
        from budgetlm.benchmarking import ours

        run = ours.bare_loop if entry.loop == "bare" else ours.real_run
    run(entry, hardware, folder, pacer(hardware, replies))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
