"""Write the demo's task: paragraphs of the State of the Union addresses, labelled by year.

    python examples/speech_years.py FOLDER

No speech gives paragraphs to both `year.csv`, which is for training, and `validation.csv`.
"""

import csv
import random
import re
import sys
from pathlib import Path

from budgetlm.data.readers.sources import EMBEDDED, embedded_files

TRAINING_ROWS, VALIDATION_ROWS = 200, 800
"""Pretraining matters most when labels are few: with 800, an untrained model nearly catches up."""


def paragraphs(speech: Path) -> list[tuple[str, int]]:
    """Return a speech's paragraphs that are a few lines long and name no year, with its year."""
    year, texts = int(speech.name[:4]), speech.read_text(encoding="utf-8").splitlines()
    return [(t, year) for t in texts if 100 < len(t) < 500 and not re.search(r"\d{4}", t)]


def main(folder: Path) -> None:
    speeches = embedded_files(EMBEDDED)
    folder.mkdir(parents=True, exist_ok=True)
    splits = ("year", speeches[::2], TRAINING_ROWS), ("validation", speeches[1::2], VALIDATION_ROWS)
    for name, chosen, count in splits:
        rows = [row for speech in chosen for row in paragraphs(speech)]
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *random.Random(0).sample(rows, count)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
