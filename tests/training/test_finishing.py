"""`finish`, which ends a run early."""

import json
import shutil
import signal
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError, leaderboard
from budgetlm.clock import Budget, Clock
from budgetlm.training import early_end, finishing
from budgetlm.training.session import Session
from tiny import STEP_TOKENS, FakeTime
from tiny_training import before_step, interrupted, train, weights

FLAT = {"schedule.decay": 0.0, "schedule.warmup": 0.0}


@pytest.fixture(scope="module")
def _stopped(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped") / "run"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(budgetlm.Interrupted):
        before_step(patch, lambda m: m.clock.steps == 19 and signal.raise_signal(signal.SIGTERM))
        train(tiny_corpus, folder, FLAT, tokens=100 * STEP_TOKENS, snapshots=[0.5])
    return folder


@pytest.fixture
def stopped(_stopped, tmp_path):
    """Stopped after 20 of 100 steps, at a constant rate."""
    return shutil.copytree(_stopped, tmp_path / "run")


@pytest.fixture
def seconds_a_step(monkeypatch):
    """Each step takes one second of a fake clock."""
    monkeypatch.setattr(Session, "now", now := FakeTime(tick=1e-6))
    before_step(monkeypatch, lambda module: setattr(now, "value", now.value + 1))


def rates(folder, after_step):
    run = budgetlm.load_run(folder)
    return [line.lr / run.recipe.optim.lr for line in run.metrics() if line.step > after_step]


def test_a_stopped_run_decays_over_a_fifth_of_what_it_used(stopped, tmp_path, command):
    code, out, _ = command("finish", stopped, "--json")
    result = json.loads(out)
    assert (code, result["status"], result["ended_early"]) == (0, "finished", True)
    assert (result["steps"], result["budget_tokens"]) == (24, 100 * STEP_TOKENS)
    assert rates(stopped, 20) == pytest.approx([1, 0.75, 0.5, 0.25])
    assert not {"finish.json", "snapshots"} & {path.name for path in stopped.iterdir()}
    assert "Finished early" in command("finish", stopped)[1]
    assert "finished, cut short" in command("status", stopped)[1]
    with pytest.raises(leaderboard.Rejected, match="ended early"):
        leaderboard.add(stopped, tmp_path / "board")
    with pytest.raises(UserError, match="ended early"):
        budgetlm.compare(stopped, stopped)


def test_an_interrupted_decay_goes_on_exactly(stopped, tmp_path):
    budgetlm.finish(whole := shutil.copytree(stopped, tmp_path / "whole"))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(budgetlm.Interrupted):
        before_step(patch, lambda m: m.clock.steps == 21 and signal.raise_signal(signal.SIGINT))
        budgetlm.finish(stopped)
    assert budgetlm.status(stopped).ending_early and budgetlm.resume(stopped).ended_early
    assert_close(weights(stopped), weights(whole), rtol=0, atol=0)


@pytest.mark.usefixtures("seconds_a_step")
def test_a_live_run_is_finished_by_its_own_process(tiny_corpus, tmp_path, monkeypatch):
    results, waiting = [], threading.Event()
    monkeypatch.setattr(early_end, "POLL_S", 0.0)
    wait_for = finishing._wait_for
    monkeypatch.setattr(finishing, "_wait_for", lambda run: waiting.set() or wait_for(run))
    other = threading.Thread(
        target=lambda: results.append(budgetlm.finish(tmp_path, seconds=10, quiet=True))
    )
    before_step(monkeypatch, lambda m: m.clock.steps == 9 and (other.start() or waiting.wait(60)))
    result = train(tiny_corpus, tmp_path, FLAT, seconds=100)
    other.join()
    assert results == [result] and result.ended_early and result.steps == 19
    assert rates(tmp_path, 10) == pytest.approx([n / 10 for n in range(10, 1, -1)], abs=1e-3)


@pytest.mark.usefixtures("seconds_a_step")
def test_it_never_adds_to_the_budget(tiny_corpus, tmp_path, capsys):
    interrupted(tiny_corpus, tmp_path, seconds=12)
    result = budgetlm.finish(tmp_path, minutes=1)
    assert result.train_s < 12 and not result.ended_early
    assert "ends as planned" in capsys.readouterr().err


def test_a_refusal_leaves_the_run_as_it_was(stopped, tmp_path):
    for options, message in [
        ({"minutes": 1, "seconds": 1}, "only one of"),
        ({"seconds": 0}, "above zero"),
        ({"data": tmp_path / "gone"}, "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            budgetlm.finish(stopped, **options)
    assert not (stopped / "finish.json").exists()
    shutil.rmtree(stopped / "checkpoints")
    with pytest.raises(UserError, match="nothing to finish"):
        budgetlm.finish(stopped)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from([Budget(seconds=100.0), Budget(tokens=1000)]),
    st.dictionaries(st.integers(1, 99), st.none() | st.floats(0.01, 200), min_size=1, max_size=3),
)
def test_progress_never_falls_and_the_plan_is_never_passed(budget, requests):
    clock, seen = Clock(budget, now := FakeTime()), [0.0]
    clock.start()
    while clock.fits(0.999, 10):
        now.value += 1
        clock.count_step(10)
        seen.append(clock.progress)
        if clock.steps in requests and clock.fits(0.999, 10):
            clock.end_early(early_end.shortened(clock, requests[clock.steps], 10), clock.progress)
            state, clock = clock.state_dict(), Clock(budget, now)
            clock.load_state_dict(state)
            clock.start()
            assert clock.progress == pytest.approx(seen[-1])
    assert seen == sorted(seen) and clock.steps <= 100
