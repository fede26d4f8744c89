"""Faults inside the training process."""

import errno
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError
from budgetlm.model.encoder import LanguageModel
from budgetlm.objective.stream import CorpusStream
from budgetlm.training import spike_guard
from budgetlm.training.passes import share_of, split
from budgetlm.training.session import Session
from tiny import STEP_TOKENS, FakeTime
from tiny_training import before_step, train, weights


def events(folder):
    return [line.event for line in budgetlm.load_run(folder).metrics() if line.event]


def spoil_loss(monkeypatch, factor, steps):
    forward, spoilt = LanguageModel.forward, [False]

    def spoilt_forward(self, *inputs):
        loss, auxiliary = forward(self, *inputs)
        return loss * factor if spoilt[0] and self.training else loss, auxiliary

    monkeypatch.setattr(LanguageModel, "forward", spoilt_forward)
    before_step(monkeypatch, lambda module: spoilt.__setitem__(0, module.clock.steps in steps))


def test_a_spike_or_nan_is_skipped_and_changes_no_weight(tiny_corpus, tmp_path, capsys):
    for name, factor in [("spike", 50.0), ("nan", math.nan)]:
        with pytest.MonkeyPatch.context() as patch:
            spoil_loss(patch, factor, steps=[7])
            result = train(tiny_corpus, tmp_path / name)
        assert (result.status, result.skipped_steps, result.rollbacks) == ("finished", 1, 0)
        assert [event[:7] for event in events(tmp_path / name)] == ["skipped"]
    assert_close(weights(tmp_path / "spike"), weights(tmp_path / "nan"), rtol=0, atol=0)
    assert "Step 8: skipped (loss nan" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["default", "crammed"])
def test_a_device_that_skips_bad_steps_by_itself_ends_the_same(tiny_corpus, tmp_path, recipe):
    """On a GPU the host learns of a bad step only one step later."""
    changes, queued = {"optim.spelling_ratio": 0.0, "batch.ramp": 0.0}, []
    options = {"recipe": recipe, "precision": "fp32", "tokens": 12 * STEP_TOKENS}

    def judge_late(module):
        module.judges_late = True
        queued.append(module._unjudged is not None)

    for name in ("waiting", "late"):
        with pytest.MonkeyPatch.context() as patch:
            spoil_loss(patch, math.nan if recipe == "default" else 50.0, steps=[3, 4, 8, 11])
            if name == "late":
                before_step(patch, judge_late)
            assert train(tiny_corpus, tmp_path / name, changes, **options).skipped_steps == 4
    assert sum(queued) > 5
    assert_close(weights(tmp_path / "late"), weights(tmp_path / "waiting"), rtol=0, atol=1e-6)


def test_a_slow_disk_is_named_once(tiny_corpus, tmp_path, monkeypatch, capsys):
    sequences = CorpusStream.sequences

    def slowly(stream, indices):
        now.value += 50
        return sequences(stream, indices)

    monkeypatch.setattr(Session, "now", now := FakeTime())
    monkeypatch.setattr(CorpusStream, "sequences", slowly)
    train(tiny_corpus, tmp_path, tokens=6 * STEP_TOKENS)
    assert capsys.readouterr().err.count("Reading the corpus takes 100% of the time") == 1


@pytest.mark.learns
def test_ruined_weights_are_rolled_back(tiny_corpus, tmp_path, monkeypatch):
    def ruin(module):
        if module.clock.steps == 25:
            module.model.encoder.final.weight.data.fill_(math.nan)

    monkeypatch.setattr(spike_guard, "SNAPSHOT_EVERY_STEPS", 10)
    before_step(monkeypatch, ruin)
    result = train(tiny_corpus, tmp_path, {"schedule.decay": 0.0}, tokens=60 * STEP_TOKENS)
    assert (result.status, result.skipped_steps, result.rollbacks) == ("finished", 10, 1)
    assert result.val_loss < result.unigram_loss and "rolled back" in events(tmp_path)[-1]
    run = budgetlm.load_run(tmp_path)
    assert run.metrics()[-1].lr == run.recipe.optim.lr / 2


def test_sound_weights_are_kept_although_the_last_steps_were_bad(
    tiny_corpus, tmp_path, monkeypatch
):
    spoil_loss(monkeypatch, math.nan, steps=range(5, 1000))
    result = train(tiny_corpus, tmp_path, tokens=12 * STEP_TOKENS)
    assert (result.status, result.skipped_steps) == ("finished", 7)
    assert budgetlm.loss(tmp_path, tiny_corpus).loss == pytest.approx(result.val_loss, abs=1e-4)


@pytest.mark.parametrize(("steps", "rollbacks"), [(100, 3), (12, 0)])
def test_a_run_that_stays_lost_has_diverged(tiny_corpus, tmp_path, monkeypatch, steps, rollbacks):
    def ruin(module):
        if module.clock.steps == 5:
            module.model.head.bias.data.neg_()

    spoil_loss(monkeypatch, math.nan, steps=range(5, 1000))
    before_step(monkeypatch, ruin)
    result = train(tiny_corpus, tmp_path, tokens=steps * STEP_TOKENS)
    assert (result.status, result.rollbacks, result.val_loss) == ("diverged", rollbacks, None)
    assert result.steps == min(steps, 45) and not (tmp_path / "model.safetensors").exists()
    with pytest.raises(UserError, match="lower rate"):
        budgetlm.resume(tmp_path)


@pytest.mark.slow
def test_running_out_of_memory_halves_the_micro_batch_only(tiny_corpus, tmp_path, monkeypatch):
    whole = train(tiny_corpus, tmp_path / "whole", precision="fp32")
    forward, most = LanguageModel.forward, [8]

    def hungry(self, ids, *rest):
        if len(ids) > most[0]:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(self, ids, *rest)

    monkeypatch.setattr(LanguageModel, "forward", hungry)
    before_step(monkeypatch, lambda module: module.clock.steps == 9 and most.insert(0, 3))
    result = train(tiny_corpus, tmp_path / "tight", precision="fp32")
    assert (result.micro_batch, result.steps, result.tokens) == (2, whole.steps, whole.tokens)
    assert_close(weights(tmp_path / "tight"), weights(tmp_path / "whole"), rtol=0, atol=1e-4)
    assert len(events(tmp_path / "tight")) == 2


@pytest.mark.slow
def test_a_disk_that_fills_stops_nothing_and_loses_little(tiny_corpus, tmp_path, capsys):
    train(tiny_corpus, tmp_path / "whole")
    opened, full = Path.open, [False]

    def open_on_a_full_disk(path, mode="r", *rest, **options):
        if full[0] and "w" in mode:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *rest, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="Make room"):
        patch.setattr(Path, "open", open_on_a_full_disk)
        before_step(patch, lambda module: full.__setitem__(0, module.clock.steps >= 12))
        train(tiny_corpus, tmp_path / "run", checkpoint_seconds=1e-9)
    assert "step-00000020.ckpt (No space left on device)" in capsys.readouterr().err
    assert max(tmp_path.glob("run/checkpoints/*")).name == "step-00000012.ckpt"
    budgetlm.resume(tmp_path / "run")
    assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), rtol=0, atol=0)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 10**12), st.integers(1, 300), st.integers(1, 20), st.integers(1, 50))
def test_ranks_and_micro_batches_cover_a_step_exactly_once(first, rows, ranks, micro):
    places = range(first, first + rows)
    shares = [share_of(places, rank, ranks) for rank in range(ranks)]
    pieces = [piece for share in shares for piece in split(share, micro)]
    assert [place for piece in pieces for place in piece] == list(places)
    assert max(map(len, pieces)) <= micro and max(map(len, shares)) <= min(map(len, shares)) + 1
