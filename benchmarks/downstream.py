"""The README's table and plot of the suite `small` against minutes of pretraining.

    python benchmarks/downstream.py FOLDER...

A folder is a run that `eval --suite small` has scored, or the `--out` of that command for another
model. Its scores replace those of the same model, budget and seed in `downstream.csv`.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes

import budgetlm
from budgetlm.analysis.intervals import estimate
from budgetlm.evaluation.results import Evaluation
from budgetlm.io import plots
from budgetlm.io.files import read_stored

SCORES = Path(__file__).with_suffix(".csv")
PLOT = Path(__file__).parents[1] / "docs" / "images" / "downstream.svg"
TASKS = {
    "stsb": "STS-B",
    "qnli": "QNLI",
    "sst2": "SST-2",
    "upos": "UPOS",
    "deprel": "Deprel",
    "blimp": "BLiMP",
}
COLUMNS = ["model", "minutes", "seed", "shape", "tokens", "setup", *TASKS]
NAMES = {"google/bert_uncased_L-2_H-128_A-2": "BERT-Tiny"}
Row = dict[str, str]


def rows_in(folder: Path) -> Iterator[Row]:
    for path in sorted(
        [*folder.glob("evaluations/*-small-*.json"), *folder.glob("*-small-*.json")]
    ):
        found = read_stored(path, Evaluation)
        if found.suite != "small" or found.tasks.keys() != TASKS.keys():
            continue
        tasks = found.tasks
        yield {"model": "TF-IDF"} | {k: f"{v.tfidf:.2f}" for k, v in tasks.items() if v.tfidf}
        if found.model.kind == "run":
            yield run_facts(folder) | {k: f"{v.score:.2f}" for k, v in tasks.items()}
            continue
        name = "Untrained" if found.model.kind == "untrained" else found.model.name
        for seed in range(found.protocol.settings.seeds):
            scores = {k: f"{v.scores[seed % len(v.scores)]:.2f}" for k, v in tasks.items()}
            yield {"model": NAMES.get(name, name), "seed": str(seed)} | scores


def run_facts(folder: Path) -> Row:
    run = budgetlm.load_run(folder)
    result, model = run.result, run.recipe.model
    mode = "compiled" if result.compiled else "eager"
    return {
        "model": result.recipe_name,
        "minutes": f"{result.budget_s / 60:g}",
        "seed": str(result.seed),
        "shape": f"{model.depth} \N{MULTIPLICATION SIGN} {model.width}",
        "tokens": str(result.tokens),
        "setup": f"{result.device_name}, {result.threads} threads, {result.precision}, {mode}",
    }


def average(seeds: list[Row]) -> tuple[float, float | None]:
    """The mean over seeds, and from three seeds the half-width of its 95% interval."""
    found = estimate([fmean(float(row[task]) for task in TASKS) for row in seeds])
    return found.mean, found.ci[1] - found.mean if found.ci and found.seeds > 2 else None


def table_line(seeds: list[Row]) -> str:
    first, whole = seeds[0], ""
    name = f"`{first['model']}`, {first['minutes']} min" if first["minutes"] else first["model"]
    means = [f"{fmean(float(row[k]) for row in seeds):.1f}" if first[k] else "" for k in TASKS]
    if all(means):
        mean, margin = average(seeds)
        whole = f"**{mean:.1f}**" + (f" ± {margin:.1f}" if margin else "")
    return f"| {' | '.join([name, first['shape'], str(len(seeds)), *means, whole])} |"


def draw(axes: Axes, groups: list[list[Row]]) -> None:
    runs = [seeds for seeds in groups if seeds[0]["minutes"]]
    minutes = [float(seeds[0]["minutes"]) for seeds in runs]
    means, margins = zip(*map(average, runs), strict=True)
    ours, *others = plots.COLOURS
    axes.errorbar(
        minutes, means, [m or 0 for m in margins], marker="o", color=ours, label="default"
    )
    lines = [seeds for seeds in groups if not seeds[0]["minutes"] and seeds[0]["blimp"]]
    for seeds, colour in zip(lines, others, strict=False):
        axes.axhline(average(seeds)[0], linestyle="--", color=colour, label=seeds[0]["model"])
    axes.set(xscale="log", xlabel="Minutes of pretraining", ylabel="Average of six tasks")
    axes.set_xticks(minutes, [f"{each:g}" for each in minutes])
    axes.minorticks_off()
    axes.legend(loc="center right", frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    added = [row for folder in parser.parse_args().folders for row in rows_in(folder)]
    stored = list(csv.DictReader(SCORES.read_text("utf-8").splitlines())) if SCORES.exists() else []
    filled = (dict.fromkeys(COLUMNS, "") | row for row in stored + added)
    latest = {(float(row["minutes"] or 0), row["model"], row["seed"]): row for row in filled}
    groups = defaultdict(list)
    with SCORES.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for key, row in sorted(latest.items()):
            writer.writerow(row)
            groups[key[:2]].append(row)
    print(f"| Model | Shape | Seeds | {' | '.join(TASKS.values())} | Average |")
    print("|---|--:|--:|" + "--:|" * (len(TASKS) + 1))
    print("\n".join(map(table_line, groups.values())))
    PLOT.write_text(plots.svg(lambda axes: draw(axes, list(groups.values())), 1.2), "utf-8")


if __name__ == "__main__":
    main()
