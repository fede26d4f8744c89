"""A job's time limit, and a scheduler's warning that it is near."""

import signal

import pytest

import budgetlm
from budgetlm.callbacks.job_limit import JobLimitCallback
from budgetlm.training import last_validation
from tiny import STEP_TOKENS, FakeTime
from tiny_training import interrupted, train


def test_a_long_last_validation_is_spread_over_jobs(tiny_corpus, tmp_path, monkeypatch):
    whole = train(tiny_corpus, tmp_path / "whole", tokens=3 * STEP_TOKENS)
    now, batch_losses, ends = FakeTime(), last_validation.batch_losses, []

    def ten_seconds_each(summed_loss, model, batches, workers):
        now.value += 10 * len(batches)
        return batch_losses(summed_loss, model, batches, workers)

    monkeypatch.setattr(last_validation, "batch_losses", ten_seconds_each)
    monkeypatch.setattr(last_validation, "monotonic", now)
    monkeypatch.setattr(JobLimitCallback.__init__, "__defaults__", (lambda: 0.0, now))
    result = train(tiny_corpus, tmp_path / "run", tokens=3 * STEP_TOKENS, job_seconds=100)
    while result.status == "interrupted":
        ends.append(now.value)
        now.value = 0.0
        result = budgetlm.resume(tmp_path / "run", job_seconds=100)
    assert ends and min(ends) >= 70 and max(*ends, now.value) <= 100
    assert (result.val_loss, result.steps) == (whole.val_loss, 3)
    assert not (tmp_path / "run" / "validation.json").exists()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2"])
def test_a_warning_saves_the_run_before_its_own_handler_runs(tiny_corpus, tmp_path, name):
    if (number := getattr(signal, name, None)) is None:
        pytest.skip("this system has no such signal")
    seen = []
    before = signal.signal(number, lambda *_: seen.append(budgetlm.status(tmp_path).checkpoint))
    try:
        assert interrupted(tiny_corpus, tmp_path, number=number).steps == 6
    finally:
        signal.signal(number, before)
    assert seen == ["step-00000006.ckpt"]
