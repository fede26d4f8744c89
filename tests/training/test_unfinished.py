"""Using a run before its end: its newest checkpoint, and its snapshots."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError
from budgetlm.runs import checkpoints
from tiny import STEP_TOKENS
from tiny_training import before_step, interrupted, train, weights

TEXT = "The red [MASK] is near the blue sky."


@pytest.fixture(scope="module")
def stopped(tiny_corpus, tmp_path_factory):
    """Stopped after six of twenty steps, with a snapshot of that same step."""
    folder = tmp_path_factory.mktemp("stopped") / "run"
    interrupted(tiny_corpus, folder, snapshots="0.3, 0.9")
    return folder


def test_a_live_run_gives_the_model_that_it_has_saved(tiny_corpus, tmp_path, monkeypatch):
    ids, seen = torch.arange(5, 21)[None], {}

    def look(module):
        if module.clock.steps in (3, 9):
            run = seen.setdefault("run", budgetlm.load_run(tmp_path))
            while not list(tmp_path.glob(f"checkpoints/step-{module.clock.steps:08d}.ckpt")):
                pass  # the disk is catching up
            with torch.no_grad():
                seen.setdefault("live", module.model.encoder(ids))
                assert_close(run.load_model().encoder(ids), seen["live"])
            seen[module.clock.steps] = budgetlm.fill(tmp_path, TEXT).unfinished.steps

    before_step(monkeypatch, look)
    train(tiny_corpus, tmp_path, checkpoint_seconds=1e-9, precision="fp32")
    assert (seen[3], seen[9], seen["run"].unfinished.steps) == (3, 9, 3)
    assert budgetlm.fill(tmp_path, TEXT).unfinished is None


def test_the_last_checkpoint_gives_exactly_the_finished_weights(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "result.json").unlink()
    assert_close(budgetlm.load_run(run).load_model().state_dict(), weights(run), rtol=0, atol=0)


def test_commands_say_that_the_run_is_unfinished(stopped, tiny_corpus, command):
    for arguments in (["fill", stopped, TEXT], ["loss", stopped, "--data", tiny_corpus]):
        code, out, err = command(*arguments, "--json")
        assert code == 0 and json.loads(out)["unfinished"]["tokens"] == 6 * STEP_TOKENS
        assert err.count("newest checkpoint, from step 6, 30% into its budget") == 1


def test_a_checkpoint_that_is_replaced_while_it_is_read(stopped, tmp_path, monkeypatch, caplog):
    run, is_whole = shutil.copytree(stopped, tmp_path / "run"), checkpoints._is_whole

    def replaced_first(path):
        if path.name == "step-00000006.ckpt":
            path.rename(path.with_name("step-00000007.ckpt"))
        return is_whole(path)

    monkeypatch.setattr(checkpoints, "_is_whole", replaced_first)
    assert budgetlm.load_run(run).unfinished.steps == 6 and "damaged" not in caplog.text
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match=r"no checkpoint yet.*every 10 min"):
        budgetlm.fill(run, TEXT)


@pytest.mark.slow
def test_its_export_and_its_card(stopped, tmp_path):
    assert budgetlm.export(stopped, tmp_path / "out").unfinished.steps == 6
    card = (tmp_path / "out" / "README.md").read_text()
    assert "before the end of the run:** step 6, 30%" in card and "To train it again" not in card


def test_init_starts_after_the_text_that_it_has_seen(stopped, tiny_corpus, tmp_path, command):
    flags = "--tokens", 3 * STEP_TOKENS, "--device", "cpu", "--out", tmp_path
    code, out, _ = command("train", "--init", stopped, *flags)
    run, parent = budgetlm.load_run(tmp_path), budgetlm.loss(stopped, tiny_corpus).loss
    assert code == 0 and run.config.first_row == 6 * 8
    assert run.result.parent_val_loss == pytest.approx(parent, abs=1e-4)
    assert f"began from has {run.result.parent_val_loss:.3f}" in out


def test_snapshots_open_as_runs_and_survive_resuming(stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    expected = budgetlm.load_run(run).load_model().state_dict()
    budgetlm.resume(run)
    assert budgetlm.status(run).snapshots == ["snapshots/0.3", "snapshots/0.9"]
    first = shutil.move(run / "snapshots/0.3", tmp_path / "moved")
    assert_close(budgetlm.load_run(first).load_model().state_dict(), expected, rtol=0, atol=0)
    assert budgetlm.fill(run / "snapshots/0.9", TEXT).unfinished.steps == 18
    for action in (budgetlm.resume, budgetlm.finish, budgetlm.status, budgetlm.report):
        with pytest.raises(UserError, match="is a snapshot"):
            action(first)


@pytest.mark.parametrize("shares", ["25,50", "0", "half", "nan", [0.5, 1.0], "0,25"])
def test_other_shares_are_refused(tiny_corpus, tmp_path, shares):
    with pytest.raises(UserError, match="between 0 and 1"):
        train(tiny_corpus, tmp_path / "run", snapshots=shares)
    assert not (tmp_path / "run").exists()
