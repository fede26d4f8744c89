"""Measure what a long phase does to the loss, and how a window's cost grows with the length.

    python benchmarks/long_inputs.py loss --data builtin:sotu --out long
    python benchmarks/long_inputs.py cost

The budgets of `loss` are in tokens, so only `cost` needs an idle machine.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean, median, stdev

import torch

import budgetlm
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.training.memory import WORKING_ROOM, bytes_per_sequence
from budgetlm.training.step import TrainingStep

SHORT, LONG = 128, 512
ARMS = {"no long phase": {}, "long phase": {"model.long_length": LONG}}
LENGTHS, WINDOWS, ROUNDS = (1024, 2048, 4096, 8192), (0, 64), 3


def losses(options: argparse.Namespace) -> None:
    found: dict[tuple[str, int], list[float]] = {}
    for seed in range(options.seeds):
        for name, changes in ARMS.items():
            if not (folder := options.out / name.replace(" ", "-") / str(seed)).exists():
                text = {"data": options.data, "vocab_size": 8192}
                usual = {"tokens": options.tokens, "seed": seed, "quiet": True}
                budgetlm.train(out=folder, overrides=changes, **text, **usual)
            budgetlm.resume(folder, quiet=True)
            corpus = budgetlm.load_run(folder).config.data.folder
            for length in SHORT, LONG:
                loss = budgetlm.loss(folder, corpus, length=length).loss
                found.setdefault((name, length), []).append(loss)
    for length in SHORT, LONG:
        without, with_phase = (found[name, length] for name in ARMS)
        change = [after - before for before, after in zip(without, with_phase, strict=True)]
        for name, values in zip([*ARMS, "change"], (without, with_phase, change), strict=True):
            spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
            print(f"At {length}, {name}: {fmean(values):.3f}{spread}")


def cost() -> None:
    """Time both passes over one sequence, and count what they keep, with the arms in turn."""
    hardware, steps = choose_hardware("cpu", "fp32"), {}
    for length in LENGTHS:
        for window in WINDOWS:
            changes = {"model.depth": 2, "model.width": 128, "batch.size": 1}
            changes |= {"model.length": length, "model.window": window, "model.vocab_size": 256}
            recipe = budgetlm.describe("default", changes, minutes=2, device="cpu").recipe
            steps[length, window] = TrainingStep.for_timing(recipe, hardware)
    times: dict[tuple[int, int], list[float]] = {key: [] for key in steps}
    for _ in range(1 + ROUNDS):
        for key, step in steps.items():
            began = time.perf_counter()
            step.gradients(range(1), range(1), 1, 0.0)
            times[key].append(1000 * (time.perf_counter() - began))
    print(f"{hardware.name}, {torch.get_num_threads()} thread(s)")
    for (length, window), (_, *timed) in times.items():
        kept = bytes_per_sequence(steps[length, window]) / WORKING_ROOM / 1e6
        took = f"{median(timed):.0f} ms ({min(timed):.0f} to {max(timed):.0f})"
        print(f"Length {length}, window {window}: {took}, {kept:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["loss", "cost"])
    parser.add_argument("--data", default="builtin:sotu")
    parser.add_argument("--out", type=Path, default=Path("long"))
    parser.add_argument("--tokens", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    losses(options) if options.what == "loss" else cost()


if __name__ == "__main__":
    main()
