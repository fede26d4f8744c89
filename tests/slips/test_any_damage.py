"""A damaged stored file is named or done without. It never gives a traceback or a wrong answer."""

import json
import random
import re
import shlex
import signal
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from budgetlm.training.distributed.process_group import ProcessGroup
from slips.sampling import some
from tiny_training import before_step

pytestmark = pytest.mark.slow

RUN = ["run.json", "recipe.json", "env.json", "tokenizer.json", "metrics.jsonl", "result.json"]
FINISHED = [*RUN, "model.safetensors"]
MODEL = [
    "task.json",
    "tokenizer.json",
    "head.safetensors",
    "encoder/*.json",
    "encoder/*.safetensors",
]
CORPUS = ["manifest.json", "tokenizer.json", "counts.bin", "train-*.bin", "validation-*.bin"]
CHECKSUMS, CHECKPOINT = "checksums.json", "checkpoints/*.ckpt"
ON_A_RUN = ["fill {} [MASK] --json", "status {}", "resume {}", "report {}", "compare {} {}"]
ON_A_RUN += ["leaderboard add {} --board board", "export {} --out new"]
READERS = {
    "run": ([*FINISHED, CHECKSUMS, CHECKPOINT, "evaluations/*.json"], ON_A_RUN),
    "run/snapshots/0.5": ([*RUN[:4], "model.safetensors", "snapshot.json"], ON_A_RUN[:1]),
    "stopped": ([*RUN, CHECKSUMS, CHECKPOINT], [*ON_A_RUN[:4], "finish {}"]),
    "model": ([*MODEL, CHECKSUMS], ["predict {} sky --json", "export {} --out new"]),
    "corpus": (CORPUS, ["loss run --data {} --json", "resume stopped --data {}"]),
    "old/run-1": ([*FINISHED, "evaluations/*.json"], ON_A_RUN),
    "old/stopped-run-1": ([*RUN, CHECKPOINT], ON_A_RUN[:4]),
    "old/task-model-1": (MODEL, ["predict {} sky"]),
    "old/sweep-1": (["study.json", "outcomes/*.json"], ["report {}"]),
    "old/board-1": (["reruns.toml", "results/*.json"], ["leaderboard build --board {}"]),
}


def zeros(data, dice):
    size = min(40_000, len(data) // 3)
    start = dice.randrange(len(data) // 3, len(data) - size)
    return data[:start] + bytes(size) + data[start + size :]


def flipped(data, dice):
    place = dice.randrange(len(data))
    return data[:place] + bytes([data[place] ^ 1 << dice.randrange(7)]) + data[place + 1 :]


def a_digit(data, dice):
    places = [place for place, byte in enumerate(data[:100_000]) if byte in b"12345678"]
    place = dice.choice(places or [0])
    return data[:place] + b"9" + data[place + 1 :]


def pieces(text):
    """Split text at its numbers. Weights from a checkpoint round differently in the last digit."""
    parts = re.split(r"(\d+\.\d+(?:e-\d+)?)", text)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


DAMAGE = {
    "gone": lambda data, dice: None,
    "empty": lambda data, dice: b"",
    "cut": lambda data, dice: data[: dice.randrange(len(data))],
    "noise": lambda data, dice: dice.randbytes(len(data)),
    "other JSON": lambda data, dice: dice.choice([b"[]", b"{}", b'{"schema": 1}', b"[" * 9999]),
    "zeros": zeros,
    "bit": flipped,
    "digit": a_digit,
}
CASES = [
    (folder, pattern, line, how)
    for folder, (patterns, lines) in READERS.items()
    for pattern in patterns
    for line in lines
    for how in DAMAGE
]


@pytest.mark.parametrize(("folder", "pattern", "line", "how"), some(CASES, 100))
def test_damage_is_named_or_changes_no_answer(folder, pattern, line, how, here, command):
    words = shlex.split(line.replace("{}", folder))
    # Without checksums not all damage can be seen, and an older checkpoint has another answer.
    must_agree = "--json" in words and not folder.startswith("old") and pattern != CHECKPOINT
    expected = command(*words)[1] if must_agree else None
    path = max(Path(folder).glob(pattern))
    data = DAMAGE[how](path.read_bytes(), random.Random(f"{folder}{pattern}{line}"))
    path.unlink()
    if data is not None:
        path.write_bytes(data)
    code, out, err = command(*words)
    assert code in (0, 1, 2) and "[Errno" not in err and "Aborted" not in err
    if must_agree and code == 0:
        assert pieces(out) == pytest.approx(pieces(expected), abs=1e-6)
    elif must_agree:
        assert path.name in err or folder in err


STORED = Path(__file__).parents[1] / "formats" / "stored"
ODD_VALUES = [None, True, 0, -1, 10**30, 1e308, 1e-320, 0.5, "", "\x00", "\udcff", [], {}, [0]]


def places(value, path=()):
    yield path
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if type(value) is list
        else ()
    )
    for key, each in inner:
        yield from places(each, (*path, key))


def value_cases():
    for folder, pattern, line in [
        ("old/run-1", "run.json", "status {}"),
        ("old/run-1", "result.json", "report {}"),
        ("old/stopped-run-1", "run.json", "resume {}"),
        ("old/corpus-1", "manifest.json", "resume old/stopped-run-1 --data {}"),
        ("old/task-model-1", "task.json", "predict {} sky"),
        ("old/sweep-1", "study.json", "report {}"),
    ]:
        table = json.loads(max((STORED / Path(folder).name).glob(pattern)).read_text())
        for path in list(places(table))[1:]:
            for value in ODD_VALUES:
                name = f"{folder} {pattern} {'.'.join(map(str, path))} {value!a}"
                yield pytest.param(folder, pattern, line, path, value, id=name)


@pytest.mark.parametrize(("folder", "pattern", "line", "path", "value"), some(value_cases(), 60))
def test_any_value_in_a_file_without_checksums(
    folder, pattern, line, path, value, here, command, monkeypatch
):
    monkeypatch.setattr(ProcessGroup, "started", lambda _: pytest.fail("it started processes"))
    before_step(
        monkeypatch, lambda module: module.has_stepped and signal.raise_signal(signal.SIGTERM)
    )
    file = max(Path(folder).glob(pattern))
    table = json.loads(file.read_text())
    reduce(getitem, path[:-1], table)[path[-1]] = value
    file.write_text(json.dumps(table))
    code, _, err = command(*shlex.split(line.replace("{}", folder)))
    assert code in (0, 1, 2, 143) and "[Errno" not in err and "Aborted" not in err
