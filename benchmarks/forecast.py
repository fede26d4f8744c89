"""Check the forecast of `budgetlm status` against finished runs.

    python benchmarks/forecast.py RUN...

Each run's curve is replayed up to each of its validations, and the forecast that `status` would
have given there is set against the run's final loss.
"""

import argparse
from collections import defaultdict
from statistics import median

import budgetlm
from budgetlm.runs.outlook import outlook, share_spent


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", nargs="+", metavar="RUN")
    found: dict[str, list[tuple[bool, float, float]]] = defaultdict(list)
    for run in map(budgetlm.load_run, parser.parse_args().runs):
        lines, final = run.metrics(), run.result.val_loss
        for count, line in enumerate(lines, 1):
            if final and line.val_loss and (said := outlook(run.config, lines[:count]).forecast):
                half = "first" if share_spent(run.config, line) < 0.5 else "second"
                covered, spread = said.low <= final <= said.high, said.high - said.loss
                found[half].append((covered, abs(said.loss - final), spread))
    for half, forecasts in sorted(found.items()):
        covered, errors, spreads = zip(*forecasts, strict=True)
        print(
            f"In the {half} half of the budget: {sum(covered)} of {len(covered)} ranges held the "
            f"final loss; median error {median(errors):.2f}, median range ± {median(spreads):.2f}"
        )


if __name__ == "__main__":
    main()
