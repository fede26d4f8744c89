"""Fuzz one of our parsers, guided by coverage. Anything but a result or a UserError is a fault.

    pip install atheris
    python benchmarks/fuzz.py PARSER -max_total_time=120

PARSER is csv, tsv, jsonl, json, conll, recipe or submission. Other arguments are libFuzzer's.
"""

import json
import logging
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["budgetlm"], enable_loader_override=False):
    from budgetlm import UserError
    from budgetlm.data.readers.sources import Skipped, find_text
    from budgetlm.data.readers.tables import is_table, read_whole
    from budgetlm.evaluation.tasks.custom import load_custom
    from budgetlm.evaluation.tasks.custom_files import CustomTask
    from budgetlm.leaderboard.checks import examine
    from budgetlm.leaderboard.submission import checksum
    from budgetlm.recipe.description import describe

ROOT = Path(__file__).parents[1]
TAGGED = '{"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}'
ROWS = ['{"text": "a b", "label": 1.5}', '{"text": "c", "label": ["x", "y"]}', TAGGED]
CSV = ['text,label\n"a ""b""\nc",x\nd,y\n', "Title\nid;text;labels\n1;a;\"['x', 2]\"\n2;b;[]\n"]
CONLLU = "# text = a\n1-2\tab" + "\t_" * 8 + "\n" + ("1\ta\ta\tNOUN" + "\t_" * 6 + "\n") * 2
SEEDS = {
    "csv": [*CSV, "text,label\na,1\nb,2.5\nc,none\n"],
    "tsv": ['text\tlabel\n"a\tx\nb"\ty\n', "Ann\tB-PER\nleft\tO\n\nHe\tO\n"],
    "jsonl": [f"{row}\n{row}\n" for row in ROWS],
    "json": [f"[{row},\n{row}]" for row in ROWS],
    "conll": ["-DOCSTART- O\n\nAnn B-PER\n#x O\n\nRome U-LOC\n. O\n", CONLLU],
    "recipe": [path.read_text() for path in sorted((ROOT / "recipes").glob("[!s]*/*.toml"))],
    "submission": [path.read_text() for path in sorted(ROOT.glob("leaderboard/results/*"))[::8]],
}


def table(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    for label_type in "auto", "labels", "entities":
        with suppress(UserError):
            load_custom(CustomTask(path, label_type=label_type), needs_train=False)
    if is_table(path):
        list(read_whole(path, ["text"], skipped=Skipped()).rows)
        list(map(list, find_text(str(path), None, "utf-8", Skipped()).documents(Skipped())))


def recipe(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    describe(path, tokens=10**5, device="cpu")


def submission(data: bytes) -> None:
    with suppress(ValueError, AttributeError, RecursionError):  # seal it, to reach the later checks
        found = json.loads(data)
        data = json.dumps(found | {"checksum": checksum(found)}).encode()
    examine(data)


def main() -> None:
    program, name, *options = sys.argv
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        parsers: dict[str, Callable[[bytes], None]] = {
            "recipe": partial(recipe, Path(scratch, "input.toml")),
            "submission": submission,
        }
        parser = parsers.get(name, partial(table, Path(scratch, f"input.{name}")))
        (seeds := Path(scratch, "seeds")).mkdir()
        for number, text in enumerate(SEEDS[name]):
            (seeds / str(number)).write_text(text, encoding="utf-8")

        def attempt(data: bytes) -> None:
            with suppress(UserError):
                parser(data)

        atheris.Setup([program, str(seeds), "-timeout=10", "-len_control=0", *options], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
