import csv
import json
import shlex
import shutil
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

from budgetlm.cli import app
from budgetlm.clock import Budget
from budgetlm.data.cache import corpus_for
from budgetlm.data.config import DataConfig
from budgetlm.evaluation.tasks.data import load_task
from budgetlm.evaluation.tasks.suites import SUITES
from budgetlm.leaderboard import Rejected, add, official, official_tracks, submit, verify
from budgetlm.leaderboard.submission import MAX_POINTS, thinned
from budgetlm.recipe import Recipe
from budgetlm.runs.schema import Metric
from leaderboard import made_up
from leaderboard.made_up import recipe

PLUGIN = """
from typing import Literal

from budgetlm.objective import Masked


class Mine(Masked):
    kind: Literal["mine"] = "mine"
"""


@pytest.mark.slow
def test_a_real_run_goes_from_its_folder_to_the_table(tiny_run, board, command):
    code, out, _ = command("leaderboard", "add", tiny_run, "--json")
    assert (code, json.loads(out)["problems"]) == (0, [])
    file = board.parent / json.loads(out)["file"]
    text = file.read_text()
    assert str(tiny_run.parent) not in text
    assert f'"{socket.gethostname()}"' not in text
    assert json.loads(text)["recipe"] == json.loads((tiny_run / "recipe.json").read_text())
    assert command("leaderboard", "verify", file) == (0, "Verified 1 result: no problems.\n", "")
    assert command("leaderboard", "build")[0] == 0
    [row] = csv.DictReader((board / "rows.csv").read_text().splitlines())
    loss = json.loads((tiny_run / "result.json").read_text())["val_loss"]
    assert (float(row["val_loss"]), row["flags"]) == (pytest.approx(loss), "provisional")


def test_a_rejection_answers_in_json_and_writes_nothing(board, command):
    folder = made_up.run(".", recipe(), status="interrupted", val_loss=None)
    code, out, err = command("leaderboard", "add", folder, "--json")
    [problem] = json.loads(out)["problems"]
    assert (code, board.exists()) == (2, False)
    assert "budgetlm resume" in problem
    assert problem in err


def test_adding_again_updates_the_run_s_own_file(board):
    folder = made_up.run(".", recipe(), score=None)
    first = add(folder)
    assert "needs an evaluation" in first.summary()
    assert submit(folder, evaluation=made_up.evaluate(folder, 60.0)) == first.file
    assert [run.evaluation.average for run in verify().runs.values()] == [60]


def test_a_copy_under_a_new_id_is_refused(board):
    folder = made_up.run(".", recipe(), score=None)
    add(folder)
    result = shutil.copytree(folder, board.parent / "copy") / "result.json"
    result.write_text(result.read_text().replace(folder.name, "new"))
    with pytest.raises(Rejected, match="duplicate"):
        add(result.parent)


def test_an_official_evaluation_is_preferred_to_a_newer_one(board):
    folder = made_up.run(".", recipe(), score=60.0)
    changed = made_up.evaluate(folder, 99.0, epochs=50)
    assert official.track_id(add(folder).track).startswith("cpu-2min-")
    assert "no setting changed" in add(folder, evaluation=changed).summary()


def test_the_command_takes_a_chosen_evaluation_but_not_another_runs(board, command):
    folder, other = made_up.run(".", recipe(), score=60.0), made_up.run(".", recipe(), seed=1)
    chosen = f"{made_up.evaluate(folder, 99.0, epochs=50).protocol.hash}.json"
    flag = "--evaluation", folder / "evaluations" / chosen
    assert command("leaderboard", "add", folder, *flag)[0] == 0
    assert [run.evaluation.average for run in verify().runs.values()] == [99]
    code, _, err = command("leaderboard", "add", other, *flag)
    assert code == 2 and "of another model" in err


def test_an_objective_from_another_package_is_refused(board, tmp_path, monkeypatch):
    (tmp_path / "my_objective.py").write_text(PLUGIN)
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[budgetlm.objective]\nmine = my_objective:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugged = Recipe.model_validate(recipe().model_dump() | {"objective": {"kind": "mine"}})
    with pytest.raises(Rejected, match="The objective comes from the package mine"):
        add(made_up.run(".", plugged))


@pytest.mark.parametrize("name", ["../../x", "中文", "-rf .", "a\nb"])
def test_a_recipe_s_name_cannot_steer_the_file(board, name):
    file = add(made_up.run(".", recipe(name)), board).file
    assert file.parent == board / "results"
    assert shlex.quote(file.name) == file.name
    assert file.name[0].isalnum()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(1, 2000), st.integers(1, 300))
def test_a_thinned_curve_keeps_its_ends_its_order_and_rare_validations(count, every):
    lines = [
        Metric(step=n, train_s=float(n), tokens=n, val_loss=None if n % every else 1.0)
        for n in range(count)
    ]
    curve = thinned(lines)
    steps = [point.step for point in curve]
    assert (steps[0], steps[-1], steps) == (0, count - 1, sorted(set(steps)))
    assert len(curve) <= MAX_POINTS
    assert sum(bool(point.val_loss) for point in curve) >= min(24, len(range(0, count, every)))


@pytest.mark.parametrize("track", official_tracks(), ids=lambda track: track.id)
def test_a_track_s_commands_parse_and_ask_for_that_track(track):
    asked = {}
    for line in track.commands():
        _, name, *words = shlex.split(line)
        asked[name] = get_command(app).commands[name].make_context(name, words).params
    train = asked["train"]
    assert Budget.of(train["hours"], train["minutes"], train["seconds"]).seconds == track.budget_s
    assert train["device"] == track.device
    assert (asked["eval"]["model"], asked["eval"]["submit"]) == (str(train["out"]), True)


def test_a_gpu_track_says_that_its_corpus_is_unconfirmed(board):
    track = official_tracks()[-1]
    [caveat] = official.caveats(add(made_up.run(".", recipe(), track=track)).track)
    assert "No maintainer has confirmed" in caveat
    embedded = made_up.CPU_TRACK.source.fingerprint
    folder = made_up.run(".", recipe(), track=track, data_fingerprint=embedded)
    assert official.official_track(add(folder).track) is None


@pytest.mark.slow
def test_the_embedded_corpus_has_the_pinned_fingerprint():
    source = made_up.CPU_TRACK.source
    assert (
        corpus_for(DataConfig.of(source.data, tokenizer=source.tokenizer)).fingerprint
        == source.fingerprint
    )


@pytest.mark.slow
def test_glue_has_the_pinned_fingerprints(shared_data):
    glue, pinned = SUITES["glue"], official.task_fingerprints()
    found = {
        task.name: load_task(glue, task, shared_data / "glue").fingerprint("validation")
        for task in glue.select(list(pinned))
    }
    assert found == pinned
    for track in official_tracks():
        assert track.device != "cpu" or track.averaged.keys() <= pinned.keys()
