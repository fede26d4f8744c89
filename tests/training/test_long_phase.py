"""The last share of a budget on longer sequences."""

import json
import signal

import pytest
import torch
import transformers
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError
from budgetlm.clock import Budget
from budgetlm.recipe.files import load_table
from budgetlm.recipe.sizing import size
from budgetlm.runtime.devices import described_gpu
from budgetlm.training import long_phase, paths, session
from budgetlm.training.session import Session
from budgetlm.training.step import TrainingStep
from tiny import STEP_TOKENS, FakeTime, write_text_files
from tiny_training import before_step, train, weights

LONG = {"model.long_length": 128, "batch.long_share": 0.25}
WINDOWED = LONG | {"model.window": 8, "model.global_every": 2}


@pytest.fixture
def shapes(monkeypatch):
    """The sequences and the length of each step."""
    seen, gradients = [], TrainingStep.gradients

    def noting(self, own, step, *rest):
        seen.append((len(step), self.first_batch(1).examples.ids.shape[1]))
        return gradients(self, own, step, *rest)

    monkeypatch.setattr(TrainingStep, "gradients", noting)
    return seen


@pytest.fixture(scope="module")
def long_run(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long") / "run"
    train(tiny_corpus, folder, WINDOWED, snapshots=[0.5])
    return folder


@pytest.mark.parametrize("recipe", ["default", "bert", "electra", "variants/switch"])
def test_the_last_share_has_longer_and_fewer_sequences(tiny_corpus, tmp_path, shapes, recipe):
    result = train(tiny_corpus, tmp_path / "run", LONG | {"batch.ramp": 0.0}, recipe=recipe)
    assert shapes == [(8, 32)] * 15 + [(2, 128)] * 5
    assert (result.tokens, result.long_steps) == (20 * STEP_TOKENS, 5)
    again = budgetlm.loss(tmp_path / "run", tiny_corpus, length=128).loss
    assert result.long_val_loss == pytest.approx(again, abs=1e-4)
    assert result.long_val_loss != result.val_loss


@pytest.mark.parametrize("last", [14, 16])
def test_it_resumes_exactly_before_and_in_the_phase(tiny_corpus, long_run, tmp_path, last):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(budgetlm.Interrupted):
        before_step(patch, lambda m: m.clock.steps == last and signal.raise_signal(signal.SIGTERM))
        train(tiny_corpus, tmp_path / "run", WINDOWED)
    assert budgetlm.resume(tmp_path / "run").long_steps == 5
    assert_close(weights(tmp_path / "run"), weights(long_run), rtol=0, atol=0)


def test_compiling_again_is_charged_and_does_not_end_the_run(tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "now", now := FakeTime(tick=1e-6))
    before_step(monkeypatch, lambda module: setattr(now, "value", now.value + 20))
    compiled_at = []

    def compile(switch, _):
        compiled_at.append(switch.step.recipe.model.length)
        now.value += 100

    monkeypatch.setattr(paths.PathSwitch, "compile", compile)
    monkeypatch.setattr("budgetlm.training.api.should_compile", lambda *_: True)
    monkeypatch.setattr(session, "calibrate", lambda step, _, real=session.calibrate: real(step, 0))
    pins = {"workers": 1, "threads": 1, "matmul": "default", "attention": "default"}
    result = train(tiny_corpus, tmp_path / "run", LONG, seconds=900, compile=True, **pins)
    assert compiled_at == [32, 128] and result.compile_s == pytest.approx(200, abs=0.1)
    assert 875 < result.train_s <= 900 and result.long_steps == 4


def test_a_sorted_corpus_is_shuffled_in_the_phase(tmp_path):
    budgetlm.prepare(write_text_files(tmp_path / "text"), tmp_path / "corpus", sort_rows=32)
    assert train(tmp_path / "corpus", tmp_path / "run", LONG).long_steps == 5


def test_a_finished_model_can_be_lengthened(tiny_corpus, tmp_path, command):
    train(tiny_corpus, short := tmp_path / "short", {})
    flags = "--set", "model.long_length=128", "--set", "batch.long_share=1"
    code, out, err = command(
        "train", "--init", short, "--tokens", 1024, "--out", tmp_path / "long", *flags
    )
    assert code == 0 and "2 sequences of 128 a step, for the last 100%" in err
    assert "4 steps had sequences of 128 tokens; the loss at that length is" in out


def test_the_export_states_the_length_that_was_trained(long_run, tmp_path):
    for source, length in (long_run, 128), (long_run / "snapshots/0.5", 32):
        out = tmp_path / str(length)
        assert budgetlm.export(source, out).trained_length == length
        assert json.loads((out / "tokenizer_config.json").read_text())["model_max_length"] == length
    card = (tmp_path / "128" / "README.md").read_text()
    assert "up to 128 tokens" in card and "Validation loss at 128 tokens" in card


def test_windows_export_as_a_stock_modernbert_and_are_checked_at_length(
    tiny_corpus, tmp_path, monkeypatch
):
    changes = WINDOWED | {"model.window": 40}  # which short sequences do not reach
    train(tiny_corpus, tmp_path / "run", changes, recipe="portable")
    assert budgetlm.export(tmp_path / "run", tmp_path / "out").architecture.startswith("ModernBert")
    config = transformers.AutoConfig.from_pretrained(tmp_path / "out")
    assert config.layer_types == ["full_attention", "sliding_attention"]
    assert (config.local_attention, config.max_position_embeddings) == (80, 128)
    monkeypatch.setattr("budgetlm.model.assembly.window_at", lambda *_: 0)
    monkeypatch.setattr("budgetlm.exporting.checks.TOLERANCE", 1e-5)
    with pytest.raises(UserError, match="logits differ"):
        budgetlm.export(tmp_path / "run", tmp_path / "wrong")


@pytest.mark.slow
def test_the_onnx_graph_keeps_the_windows(long_run, tmp_path):
    assert budgetlm.export(long_run, tmp_path / "out", onnx=True).largest_difference < 1e-3


def test_an_hour_on_a_gpu_ends_on_512_tokens():
    def long_length(recipe, budget, *changes):
        card = described_gpu("RTX 4090", None, None)
        return size(load_table(recipe, changes), budget, card).recipe.model.long_length

    assert long_length("default", Budget(3600)) == long_length("portable", Budget(86400)) == 512
    assert long_length("default", Budget(3599)) == long_length("crammed", Budget(86400)) == 0
    assert long_length("default", Budget(3600), "model.long_length=0") == 0
    assert long_length("default", Budget(3600), "model.length=1024") == 0
    assert budgetlm.describe(hours=1, device="cpu").recipe.model.long_length == 0


def test_a_phase_that_cannot_work_is_refused_before_training(tiny_corpus, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="long phase is too short: it has 51 tokens"):
        train(tiny_corpus, tmp_path / "run", LONG | {"batch.long_share": 0.01})
    with pytest.raises(UserError, match="long phase is too short"):
        train(tiny_corpus, tmp_path / "run", LONG | {"batch.long_share": 1e-6}, seconds=5)

    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(long_phase, "seconds_per_sequence", full)
    with pytest.raises(UserError, match="Sequences of 128 tokens do not fit"):
        train(tiny_corpus, tmp_path / "run", LONG)
    assert not (tmp_path / "run").exists()


def test_the_loss_is_refused_at_a_length_without_positions(tiny_corpus, tmp_path):
    train(tiny_corpus, tmp_path / "run", recipe="bert")
    with pytest.raises(UserError, match="from 8 to 32 for this model"):
        budgetlm.loss(tmp_path / "run", tiny_corpus, length=64)
