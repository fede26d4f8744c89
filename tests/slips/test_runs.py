"""A process writes only to its own run, and what is stored is checked, or rebuilt, when read."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import budgetlm
from budgetlm import UserError
from budgetlm.data import progress, shards
from budgetlm.data.prepare import packer, preparation
from budgetlm.errors import Damaged
from budgetlm.evaluation.finetune.checkpoints import Checkpoint, Position
from budgetlm.evaluation.runners.base import TaskRunner
from tiny import TINY, set_flags
from tiny_training import before_step, train, weights

on_linux = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="follows folders on Linux")
USES = [
    ["fill", "run", "[MASK]"],
    ["loss", "run", "--data", "text"],
    ["eval", "run", "--data", "table.csv", "--seeds", 1, "--epochs", 1],
    ["export", "run", "--out", "new"],
    ["train", "--init", "run", "--tokens", 5120, "--out", "new"],
]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def zero(path):
    data = Path(path).read_bytes()
    size = min(40_000, len(data) // 3)
    Path(path).write_bytes(data[:size] + bytes(size) + data[2 * size :])


def edit(path, key, value):
    inner = table = json.loads(Path(path).read_text())
    *parents, last = key.split(".")
    for parent in parents:
        inner = inner[parent]
    inner[last] = value
    Path(path).write_text(json.dumps(table))


def without_checksums(folder):
    """Make a run look as an older one does."""
    Path(folder, "checksums.json").unlink()
    for path in Path(folder).glob("checkpoints/*.ckpt"):
        saved = torch.load(path, weights_only=True)
        torch.save({k: v for k, v in saved.items() if k not in ("run_id", "recipe_hash")}, path)


def swapped(name, other):
    Path(name).rename("renamed")
    shutil.copytree(other, name)


@on_linux
def test_a_renamed_run_finishes_in_its_own_folder(here, command, monkeypatch):
    before_step(monkeypatch, lambda module: module.clock.steps == 5 and swapped("live", "run"))
    flags = "--data", "corpus", "--seed", 3, "--checkpoint-seconds", 1e-9, "--snapshots", 0.9
    code, out, _ = command("train", "--tokens", 5120, "--out", "live", *flags, *set_flags(TINY))
    assert code == 0 and f"fill {here / 'renamed'} " in out
    assert contents("live") == contents("run")
    run = budgetlm.load_run("renamed")
    assert (run.result.seed, run.result.moved_to, run.metrics()[-1].step) == (3, None, 20)
    assert budgetlm.load_run("renamed/snapshots/0.9").unfinished.steps == 18


@pytest.mark.parametrize("only_emptied", [False, True])
def test_a_run_whose_folder_is_deleted_stops_and_spares_the_next(here, monkeypatch, only_emptied):
    def replace():
        for path in Path("live").iterdir() if only_emptied else [Path("live")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree("old/run-1", "live", dirs_exist_ok=True)

    before_step(monkeypatch, lambda module: module.clock.steps == 5 and replace())
    with pytest.raises(UserError, match="live was deleted or moved away while it trained"):
        train("corpus", "live")
    assert contents("live") == contents("old/run-1")


def test_an_evaluation_stops_when_its_run_is_renamed(here, command, monkeypatch):
    def run_next(self, progress, run_next=TaskRunner.run_next):
        if self.results:
            swapped("run", "old/run-1")
        run_next(self, progress)

    monkeypatch.setattr(TaskRunner, "run_next", run_next)
    code, _, err = command("eval", "run", "--data", "table.csv", "--seeds", 2, "--epochs", 1)
    assert code == 2 and "while this command worked in it" in err
    assert contents("run") == contents("old/run-1")


@pytest.mark.parametrize("finds_damage", [False, True])
def test_a_preparation_stops_when_its_folder_is_renamed(here, monkeypatch, finds_damage):
    def train_tokenizer(*arguments, train=preparation.train_tokenizer):
        swapped("new", "corpus")
        if finds_damage:  # as reading its own files under the old name would
            raise Damaged("A file is missing.")
        return train(*arguments)

    monkeypatch.setattr(preparation, "train_tokenizer", train_tokenizer)
    with pytest.raises(UserError, match="while this command worked in it"):
        budgetlm.prepare("text", "new", vocab_size=300)
    assert contents("new") == contents("corpus")


@pytest.mark.parametrize("words", USES, ids=lambda words: words[0])
def test_damaged_weights_and_another_tokenizer_are_noticed(here, command, words):
    shutil.copyfile("old/corpus-1/tokenizer.json", "run/tokenizer.json")
    code, _, err = command(*words)
    assert code == 2 and "tokenizer.json is damaged, or is not the file" in err
    assert command("resume", "run")[0] == 0
    shutil.rmtree("run/checkpoints")
    zero("run/model.safetensors")
    code, _, err = command(*words)
    assert code == 2 and "model.safetensors is damaged" in err


def test_an_older_run_is_checked_against_its_corpus(here):
    shutil.copyfile("corpus/tokenizer.json", "old/run-1/tokenizer.json")
    with pytest.raises(UserError, match=r"tokenizer\.json is damaged, or is not the file"):
        budgetlm.fill("old/run-1", "[MASK]")


@pytest.mark.parametrize("is_older", [False, True])
def test_damaged_weights_are_rebuilt_from_the_last_checkpoint(here, command, is_older):
    whole, expected = Path("run/model.safetensors").read_bytes(), command(*USES[0])[1]
    if is_older:
        without_checksums("run")
        assert command(*USES[0])[1:] == (expected, "")
    zero("run/model.safetensors")
    code, out, err = command(*USES[0])
    assert (code, out) == (0, expected) and "Using the last checkpoint" in err
    assert command("resume", "run")[0] == 0 and command(*USES[0])[2] == ""
    assert Path("run/model.safetensors").read_bytes() == whole
    assert Path("run/model.safetensors.damaged").exists()


def test_without_the_last_checkpoint_the_last_part_is_trained_again(here, command):
    whole = {key: weight.clone() for key, weight in weights(here / "run").items()}
    for path in "run/model.safetensors", max(Path("run/checkpoints").iterdir()):
        zero(path)
    assert "trains the last part again" in command(*USES[0])[2]
    assert budgetlm.resume("run").status == "finished"
    torch.testing.assert_close(weights(here / "run"), whole, rtol=0, atol=0)
    assert budgetlm.fill("run", "[MASK]").unfinished is None


@pytest.mark.parametrize("name", ["result.json", "recipe.json", "run.json", "metrics.jsonl"])
def test_a_small_file_is_rebuilt(here, command, name):
    whole, expected = Path("run", name).read_text(), budgetlm.status("run")
    zero(Path("run", name))
    found = budgetlm.status("run")
    assert found.model_copy(update={"age_s": expected.age_s}) == expected
    assert command("resume", "run")[0] == 0 and Path("run", name).read_text() == whole


def test_an_older_result_is_rebuilt_and_its_weights_are_never_trained_over(here):
    without_checksums("run")
    expected = budgetlm.load_run("run").result.val_loss
    for folder in "run", "old/run-1":
        zero(Path(folder, "result.json"))
        assert budgetlm.fill(folder, "[MASK]").unfinished is None
    assert budgetlm.resume("run").val_loss == pytest.approx(expected)
    with pytest.raises(UserError, match="nor a checkpoint to rebuild that from"):
        budgetlm.resume("old/run-1")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("recipe.json", "optim.lr", 0.123),
        ("recipe.json", "model.depth", 3),
        ("run.json", "seed", 99),
        ("run.json", "budget_tokens", 10**6),
    ],
)
def test_an_edit_is_refused_by_name(here, command, name, key, value):
    for folder in "stopped", "run", "old/stopped-run-1":
        edit(Path(folder, name), key, value)
        before = contents(folder)
        for words in ["resume", folder], ["leaderboard", "add", folder, "--board", "board"]:
            code, _, err = command(*words)
            assert code == 2 and (f"{name} was edited" in err or "stopped" in folder != words[1])
        assert {n: c for n, c in contents(folder).items() if n in before} == before
    assert f"{key} was " in command("resume", "stopped")[2]


@pytest.mark.parametrize(("key", "value"), [("optim.lr", 0.123), ("model.depth", 3)])
def test_an_edit_shows_in_the_checkpoint_of_an_older_run_that_was_killed(here, key, value):
    Path("old/stopped-run-1/result.json").unlink()
    edit("old/stopped-run-1/recipe.json", key, value)
    with pytest.raises(UserError, match=r"recipe\.json"):
        budgetlm.resume("old/stopped-run-1")


def test_a_name_may_be_edited_but_not_a_result(here):
    edit("stopped/recipe.json", "name", "mine")
    assert budgetlm.resume("stopped").recipe_name == "mine"
    edit("stopped/result.json", "val_loss", 0.1)
    with pytest.raises(UserError, match=r"result\.json was edited.*val_loss was"):
        budgetlm.status("stopped")


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("name", ["checkpoints/step-00000020.ckpt", "result.json"])
def test_another_runs_file_is_refused(here, command, name, is_older):
    for folder in ("run", "stopped") * is_older:
        without_checksums(folder)
    shutil.copyfile(Path("run", name), Path("stopped", name))
    for words in ["resume", "stopped"], ["fill", "stopped", "[MASK]"], ["finish", "stopped"]:
        code, _, err = command(*words)
        assert code == 2 and f"{os.path.normpath(name)} belongs to another run" in err


@pytest.mark.parametrize("name", ["encoder/encoder.safetensors", "tokenizer.json", "task.json"])
def test_a_fine_tuned_model_is_checked(here, name):
    if name.endswith(".json"):
        shutil.copyfile(Path("old/task-model-1", name), Path("model", name))
    else:
        zero(Path("model", name))
    for use in lambda: budgetlm.predict("model", "sky"), lambda: budgetlm.export("model", "new"):
        with pytest.raises(UserError, match=f"{Path(name).name} is damaged"):
            use()


def test_a_damaged_checkpoint_of_fine_tuning_is_not_used(tmp_path):
    checkpoint = Checkpoint(tmp_path / "seed.safetensors", 1.0)
    position = Position(steps=1, seconds=1.0, path="plain", outcomes=[], most_tokens=None)
    checkpoint.save(position, {"a": torch.ones(9000, dtype=torch.bfloat16), "n": torch.tensor(1)})
    assert checkpoint.load()[0] == position
    zero(checkpoint.file)
    assert load_file(checkpoint.file) and checkpoint.load() is None


@pytest.mark.parametrize("name", ["train-00000.bin", "progress.json", "tokenizer.json"])
def test_damage_to_an_unfinished_preparation_starts_it_again(here, monkeypatch, name):
    def write(self, ids, write=shards.ShardWriter.write):
        if self.tokens > 5000:
            raise KeyboardInterrupt
        write(self, ids)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(packer, "BATCH_CHARS", 5000)
        patch.setattr(preparation, "Interval", lambda seconds: progress.Interval(0))
        patch.setattr(shards.ShardWriter, "write", write)
        budgetlm.prepare("text", "new", vocab_size=400)
    zero(Path("new/.unfinished", name))
    budgetlm.prepare("text", "new", vocab_size=400)
    assert contents("new") == contents("corpus")
