import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import budgetlm
from tiny_training import interrupted, train


def test_tensorboard_gets_one_curve_across_a_resume(tiny_corpus, tmp_path):
    interrupted(tiny_corpus, tmp_path, loggers="tensorboard")
    budgetlm.resume(tmp_path)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    lines = budgetlm.load_run(tmp_path).metrics()
    assert [each.step for each in logged] == list(range(1, 21))
    assert [each.value for each in logged] == pytest.approx([line.loss for line in lines])


@pytest.mark.slow
def test_weights_and_biases_gets_the_curve_under_the_runs_id(tiny_corpus, tmp_path, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    result = train(tiny_corpus, tmp_path / "run", loggers=["wandb"])
    [record] = tmp_path.glob(f"run/wandb/offline-*/run-{result.run_id}.wandb")
    assert record.read_bytes().count(b"grad_norm") >= 20


def test_a_failing_logger_does_not_stop_training(tiny_corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TensorBoardLogger, "log_metrics", lambda *given: 1 / 0)
    assert train(tiny_corpus, tmp_path, loggers="tensorboard").status == "finished"
    assert capsys.readouterr().err.count("TensorBoardLogger failed") == 1


def test_an_unknown_or_missing_logger_is_refused_first(tiny_corpus, tmp_path, monkeypatch):
    with pytest.raises(budgetlm.UserError, match="Did you mean tensorboard"):
        train(tiny_corpus, tmp_path, loggers="tensorbord")
    monkeypatch.setattr("budgetlm.errors.find_spec", lambda name: None)
    with pytest.raises(budgetlm.UserError, match="pip install wandb"):
        train(tiny_corpus, tmp_path, loggers="wandb")
    assert not list(tmp_path.iterdir())


def test_a_refused_run_leaves_no_logs_in_its_folder(tiny_corpus, tmp_path):
    with pytest.raises(budgetlm.UserError, match="too short"):
        train(tiny_corpus, tmp_path / "run", seconds=1e-6, loggers="tensorboard")
    assert not list(tmp_path.iterdir())
