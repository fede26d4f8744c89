"""Ordinary slips get a short message with the next step, and leave nothing behind."""

import errno
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import budgetlm
from budgetlm import UserError
from budgetlm.cli.arguments import count
from budgetlm.evaluation import saved
from budgetlm.evaluation.runners.base import TaskRunner
from budgetlm.io.staging import staging
from budgetlm.planning import probes
from budgetlm.studies import executors
from tiny import TINY, set_flags

EVAL = ["eval", "run", "--data", "table.csv", "--seeds", 1, "--epochs", 1, "--save", "new"]


@pytest.mark.parametrize("text", ["1e6", "1E+6", "1_000_000", "1,000,000", "1000000.0", "0.1e7"])
def test_tokens_may_be_written_as_people_do(text):
    assert count(text) == 10**6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "--tokens", "1e4", "--set", "model=bert"], "model takes a table, not 'bert'"),
        (["train", "--tokens", "9" * 400], "past the limit of 18 digits"),
        (["train", "--tokens", "1e999999999"], "past the limit of 18 digits"),
        (["train", "--tokens", "1,5"], "not a whole number"),
        (["predict", "model", "caf\udce9"], "not valid UTF-8"),
        (["status", "~nobody-here/run"], "nobody-here"),
        (["status", "x" * 5000], "cannot be a path"),
        (["recipes", "zzz"], "`budgetlm recipes` lists all"),
        (["recipes", "switch"], "Did you mean variants/switch?"),
    ],
)
def test_a_bad_value_gets_one_short_line(here, command, words, message):
    code, _, err = command(*words)
    assert code == 2 and message in (last := err.splitlines()[-1]) and len(last) < 200


@pytest.mark.parametrize("parent", ["~nobody-here", "~\\u0000", "a\\u0000"])
def test_a_recipe_that_extends_no_path_is_refused(parent, tmp_path):
    (path := tmp_path / "odd.toml").write_text(f'extends = "{parent}"')
    with pytest.raises(UserError, match=r"no recipe named|cannot be a path"):
        budgetlm.describe(path)


@pytest.mark.parametrize("part", ["a.", "a . ", '"a,b".', "'a'."])
def test_a_very_long_key_never_reaches_the_parser(part, tmp_path, monkeypatch):
    (path := tmp_path / "deep.toml").write_text(f"{part * 10_000}a = 1")
    monkeypatch.setattr("tomllib.loads", lambda text: pytest.fail("it was parsed"))
    with pytest.raises(UserError, match="nested past the limit"):
        budgetlm.describe(path)


def test_a_plan_builds_no_large_model(monkeypatch):
    monkeypatch.setattr(probes.TrainingStep, "for_timing", lambda *_: pytest.fail("it was built"))
    plan = budgetlm.plan(hours=8000, device="cpu")
    assert plan.latency_ms is None and any("too large to time" in n for n in plan.extrapolated)


@pytest.mark.parametrize(
    "words",
    [
        ["prepare", "text", "--out", "new", "--vocab-size", 300],
        ["export", "run", "--out", "new"],
        ["export", "model", "--out", "new"],
        ["predict", "model", "--data", "table.csv", "--out", "new.csv"],
        ["report", "run", "--out", "new.html"],
        EVAL,
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_a_full_disk_is_named_with_the_next_step(here, command, words, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or Python would cache half a module
    resource, before = pytest.importorskip("resource"), set(Path().iterdir())
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, usual[1]))  # a write past this size fails
    try:
        code, _, err = command(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert code == 2 and "new" in (last := err.splitlines()[-1])
    assert f"{os.strerror(errno.EFBIG)}. Make room on that disk" in last
    assert set(Path().iterdir()) - before <= {Path("new")} and command(*words)[0] == 0


def test_a_second_command_with_the_same_save_is_refused_before_it_trains(
    here, command, monkeypatch
):
    monkeypatch.setattr(TaskRunner, "run_next", lambda *_: pytest.fail("it trained"))
    with staging(Path("new"), "--save"), staging(Path("other"), "--save"):
        for words in EVAL, ["export", "run", "--out", "new"]:
            code, _, err = command(*words)
            assert code == 2 and "Another command is writing" in err
    assert not saved.is_task_model(Path("new")) and not list(Path().glob(".*"))


@pytest.mark.slow
def test_a_killed_process_leaves_no_temporary_folder(tmp_path):
    (stale := tmp_path / ".budgetlm-of-a-power-cut").mkdir()
    (stale / "lock").touch()
    program = """
import os, pathlib, signal, sys
from budgetlm.io.staging import staging
with staging(pathlib.Path(sys.argv[1]), "--out") as scratch:
    (scratch / "weights").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "out"], capture_output=True)
    assert done.returncode == -signal.SIGKILL and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_sweep_exits_with_its_signals_code(here, command, monkeypatch, number, code):
    monkeypatch.setattr(executors.Local, "start", lambda *_: signal.raise_signal(number))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        assert command("sweep", "old/study-1.toml", "--out", "new", "--device", "cpu")[0] == code
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "sentence", ["Die {} Katze schläft gern.", "猫は{}が好きです。", "$x = `{}` + y!"]
)
def test_the_suggested_sentence_is_from_the_corpus_and_works(sentence, tmp_path, command):
    text = "".join(sentence.format(n % 97) + "\n" * (n % 7 == 0) + " " for n in range(3000))
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    flags = "--data", tmp_path / "text.txt", "--out", tmp_path / "run", "--vocab-size", 400
    _, out, _ = command("train", "--tokens", "2e3", *flags, *set_flags(TINY))
    [line] = [line for line in out.splitlines() if "budgetlm fill" in line]
    *_, gapped = words = shlex.split(line)[2:]
    assert all(piece in text for piece in gapped.split("[MASK]"))
    assert len(json.loads(command(*words, "--json")[1])["predictions"]) == 1
