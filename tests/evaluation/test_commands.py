import csv
import json
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields
from inspect import signature
from pathlib import Path

import pytest
from typer.testing import CliRunner

import budgetlm
from budgetlm import leaderboard
from budgetlm.api import SubmissionFailed
from budgetlm.cli import app
from budgetlm.evaluation.config import EvalConfig
from evaluation import toy

QUICK = ["--protocol", "quick", "--seeds", "2", "--epochs", "1"]


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.mark.slow
def test_json_is_alone_on_stdout_and_no_library_speaks(bert, glue):
    command = ["eval", bert, "--data", glue, "--tasks", "SST-2", *QUICK, "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "budgetlm", *command], capture_output=True, text=True, check=True
    )
    printed = json.loads(done.stdout)
    assert printed["average"] == printed["tasks"]["sst2"]["score"]
    assert {"metric", "score", "scores", "collapsed"} <= printed["tasks"]["sst2"].keys()
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Evaluating", *["sst2,"] * 2]
    assert "left" in done.stderr


def test_a_failed_task_prints_the_rest_and_exits_with_1(run, tmp_path):
    for split in ("train", "validation"):
        toy.write_split(tmp_path / "rte", split, toy.glue_rows("rte", 8, 2))
    done = invoke("eval", run, "--data", ".", "--tasks", "rte", "--tasks", "cola", *QUICK)
    assert done.exit_code == 1
    assert "rte   accuracy" in done.stdout
    assert "There is no average" in done.stdout


def test_submit_hands_the_stored_evaluation_to_the_board(run, glue, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("budgetlm.leaderboard.submit", lambda *a: calls.append(a) or tmp_path)
    arguments = ["eval", run, "--data", glue, "--tasks", "rte", *QUICK, "--submit", "--json"]
    printed = json.loads(invoke(*arguments, "--board", "b").stdout)
    ((folder, board, evaluation),) = calls
    assert (folder, board.name, printed["submitted"]) == (run, "b", str(tmp_path))
    assert evaluation.model_dump(mode="json") == json.loads(next(run.glob("e*/*.json")).read_text())
    assert "takes a trained run" in str(invoke(*arguments, "--untrained").exception)


def test_a_board_that_refuses_the_run_does_not_take_the_scores(run, glue, command, monkeypatch):
    def refuse(*arguments):
        raise budgetlm.UserError("Verification failed.")

    monkeypatch.setattr("budgetlm.leaderboard.submit", refuse)
    options = {"protocol": "quick", "seeds": 1, "epochs": 1, "tasks": "rte", "data": glue}
    with pytest.raises(SubmissionFailed, match="Verification failed") as caught:
        budgetlm.evaluate(run, submit=True, **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    code, out, err = command("eval", run, *flags, "--submit", "--json")
    assert (code, err.splitlines()[-1]) == (2, "Error: Verification failed.")
    assert json.loads(out) == caught.value.result.model_dump(mode="json") | {"submitted": None}
    assert "rte   accuracy" in command("eval", run, *flags, "--submit")[1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("continued", "began from another's weights"),
        ("board is a file", "Give --board a folder"),
        ("board is under a file", "Cannot write in"),
        ("duplicate", "duplicate of the run"),
        ("no average", "counts towards the average"),
        ("missing task", "cola cannot be scored"),
    ],
)
def test_submit_refuses_before_it_fine_tunes(run, tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr("budgetlm.evaluation.runners.base.TaskRunner.run_next", pytest.fail)
    for split in ("train", "validation"):
        toy.write_split(tmp_path / "rte", split, toy.glue_rows("rte", 8, 2))
    (tmp_path / "file").touch()
    board = {"board is a file": "file", "board is under a file": "file/b"}.get(fault, "b")
    tasks = {"no average": "wnli", "missing task": "rte,cola"}.get(fault, "rte")
    if fault == "duplicate":
        leaderboard.add(run, board)
    if key := {"continued": "continued_from", "duplicate": "run_id"}.get(fault):
        (run / "checksums.json").unlink()
        for path in run / "result.json", run / "run.json":
            stored = json.loads(path.read_text())
            path.write_text(json.dumps(stored | {key: stored["run_id"][::-1]}))
        shutil.rmtree(run / "checkpoints")
    with pytest.raises(budgetlm.UserError, match=message):
        budgetlm.evaluate(run, data=".", tasks=tasks, submit=True, board=board)
    assert not (run / "evaluations").exists() and Path(board, "results").exists() == (
        fault == "duplicate"
    )


def test_train_and_sweeps_evaluate_with_the_public_functions_defaults():
    public = signature(budgetlm.evaluate).parameters
    defaults = {each.name: each.default for each in fields(EvalConfig) if each.default != MISSING}
    assert {name: public[name].default for name in defaults} == defaults | {"text_columns": None}


def test_predict_reads_a_table_of_pairs_and_writes_a_file(bert, command):
    rows = [("sun", text, -0.5 - label) for text, label in toy.sentences(30)]
    table = toy.write_table(Path("a.csv"), rows, ("text1", "text2", "label"))
    budgetlm.evaluate(bert, data=table, save="model", **toy.ONE_PASS)
    Path("new.csv").write_text("a,b\nsun,caf\xe9\nsky,red\n", encoding="latin-1")
    options = {"data": "new.csv", "text_columns": ["a", "b"], "encoding": "latin-1"}
    found = budgetlm.predict("model", out="out.jsonl", **options)
    assert [(each.line, each.texts) for each in found] == [
        (2, ("sun", "caf\xe9")),
        (3, ("sky", "red")),
    ]
    labels = [each.label for each in found]
    assert [
        json.loads(line)["label"] for line in Path("out.jsonl").read_text().splitlines()
    ] == labels
    budgetlm.predict("model", out="out.csv", **options)
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["prediction"]) for row in csv.DictReader(file)] == labels
    printed = json.loads(command("predict", "model", "sun", "caf\xe9", "sky", "red", "--json")[1])
    assert [each["label"] for each in printed["predictions"]] == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either texts or --data"),
        ({"texts": "sky", "data": "a.csv"}, "either texts or --data"),
        ({"texts": "sky", "out": "a.txt"}, "must be a .csv or .jsonl"),
        ({"texts": "sky"}, "is not a fine-tuned model"),
    ],
)
def test_predict_names_mistakes(options, message):
    with pytest.raises(budgetlm.UserError, match=message):
        budgetlm.predict("model", **options)


@pytest.mark.slow
def test_predict_from_arguments_and_from_a_table(run, tmp_path):
    rows = [(text, ("-1", "=cold")[label]) for text, label in toy.sentences(120)]
    table = toy.write_table(tmp_path / "a.csv", rows)
    done = invoke("eval", run, "--data", table, "--seeds", 1, "--lr", 5e-3, "--save", "model")
    assert "Next: budgetlm predict model" in done.stdout
    printed = json.loads(invoke("predict", "model", rows[0][0], rows[1][0], "--json").stdout)
    assert [each["label"] for each in printed["predictions"]] == ["-1", "=cold"]

    new = [(1, rows[0][0]), (2, ""), (3, f"={rows[1][0]}")]
    toy.write_table(tmp_path / "new.csv", new, header=("id", "text"))
    arguments = ["predict", "model", "--data", "new.csv", "--out", "out.csv"]
    assert invoke(*arguments).exit_code == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        written = [row[:4] for row in csv.reader(file)]
    assert written == [
        ["line", "id", "text", "prediction"],
        ["2", "1", rows[0][0], "-1"],
        ["3", "2", "", ""],
        ["4", "3", f"'={rows[1][0]}", "'=cold"],
    ]
    assert "already exists" in str(invoke(*arguments).exception)
