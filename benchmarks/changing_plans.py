"""Set a run that is extended, and one that is ended early, against runs planned for that budget.

    python benchmarks/changing_plans.py --data builtin:sotu --out plans

Every budget is in tokens, so the machine need not be idle. The same command carries on.
"""

import argparse
import signal
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from lightning.pytorch import Callback

import budgetlm

EXTENSION = 0.25


class StopHalfway(Callback):
    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        if pl_module.budget.progress >= 0.5:
            signal.raise_signal(signal.SIGTERM)


def loss_of(folder: Path, **options: Any) -> float:
    """Train a run unless it is there, and end it early if a callback stops it."""
    with suppress(budgetlm.Interrupted):
        if not folder.exists():
            budgetlm.train(out=folder, quiet=True, **options)
    end = budgetlm.finish if "callbacks" in options else budgetlm.resume
    return end(folder, quiet=True).val_loss


def measure(out: Path, tokens: int, seed: int, text: dict[str, Any]) -> dict[str, float]:
    """Return the losses. Ended at its half, a budget of 25/12 also spends 1.25 times `tokens`."""
    more, usual = int(EXTENSION * tokens), {"seed": seed} | text
    losses = {
        "parent": loss_of(out / "parent", tokens=tokens, **usual),
        "planned": loss_of(out / "planned", tokens=tokens + more, **usual),
        "extended": loss_of(out / "extended", tokens=more, seed=seed, init=out / "parent"),
        "ended early": loss_of(
            out / "early", tokens=round((tokens + more) / 0.6), callbacks=StopHalfway(), **usual
        ),
    }
    gains = {name: losses["parent"] - losses[name] for name in ("extended", "planned")}
    return losses | {
        "share of the planned gain": gains["extended"] / gains["planned"],
        "ended early, above planned": losses["ended early"] - losses["planned"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--vocab-size", type=int, default=8192)
    parser.add_argument("--tokens", type=int, default=1_000_000, help="the parent's budget")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    text, found = {"data": options.data, "vocab_size": options.vocab_size}, []
    for seed in range(options.seeds):
        found.append(measure(options.out / str(seed), options.tokens, seed, text))
        print(f"Seed {seed}:", ", ".join(f"{name} {x:.3f}" for name, x in found[-1].items()))
    for name in found[0] if len(found) > 1 else []:
        values = [each[name] for each in found]
        print(f"{name}: {fmean(values):.3f} ± {stdev(values):.3f}")


if __name__ == "__main__":
    main()
