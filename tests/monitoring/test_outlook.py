"""Whether a run is on track."""

import math
import shutil
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetlm
from budgetlm.callbacks import metrics
from budgetlm.runs import folder
from budgetlm.runs.outlook import forecast
from budgetlm.runs.schema import Metric
from budgetlm.training.session import Session
from tiny import FakeTime
from tiny_training import as_if_killed, before_step, train

HOUR = 3600.0


@pytest.fixture
def half_a_day(tiny_run, tmp_path):
    """Makes a run that is 11 hours into its 24, and that was planned for 1,000 tokens a second."""

    def make(speed=1000, waiting=0.0, losses=(4.0, 3.5)):
        run = shutil.copytree(tiny_run, tmp_path / "run")
        as_if_killed(run)
        plan = {"budget_s": 24 * HOUR, "budget_tokens": None, "planned_tokens_per_s": 1000.0}
        config = budgetlm.load_run(run).config.model_copy(update=plan | {"unigram_loss": 7.0})
        (run / "run.json").write_text(config.model_dump_json())
        lines = [
            Metric(
                step=hour,
                train_s=hour * HOUR,
                tokens=int(hour * HOUR * speed),
                loss=4.0,
                val_loss={3: losses[0], 6: losses[1]}.get(hour),
                data_wait_s=waiting * hour * HOUR,
            )
            for hour in range(1, 12)
        ]
        (run / "metrics.jsonl").write_text("".join(f"{each.model_dump_json()}\n" for each in lines))
        return run

    return make


def test_a_sound_run(half_a_day, command):
    run = half_a_day()
    with folder.locked(run):
        now, out = budgetlm.status(run), command("status", run)[1]
    left_s = (datetime.fromisoformat(now.ends_at) - datetime.now(UTC)).total_seconds()
    assert left_s == pytest.approx(13 * HOUR, abs=600) and not now.warnings
    assert now.forecast.loss == pytest.approx(2.5)  # two more doublings, of 0.5 each
    for fact in ("3.500 in validation (5 h ago)", "7.000", "100% of the planned", "2.50 (1.98 to"):
        assert fact in out


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ({"speed": 400}, "40% of the speed that it was planned for"),
        ({"waiting": 0.3}, "Reading the corpus takes 30%"),
        ({"losses": (7.0, 6.9)}, "still about that of token frequencies"),
    ],
)
def test_each_fault_has_its_own_warning(half_a_day, fault, warning):
    [found] = budgetlm.status(half_a_day(**fault)).warnings
    assert warning in found


def test_training_shows_the_outlook_and_warns_once(tiny_corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Session, "now", now := FakeTime(tick=1e-6))
    monkeypatch.setattr(metrics, "LEAST_STEPS_PER_VALIDATION", 4)
    before_step(monkeypatch, lambda module: setattr(now, "value", now.value + 60))
    result = train(tiny_corpus, tmp_path, {"optim.lr": 1e-9})
    err = capsys.readouterr().err
    assert f"unigram {result.unigram_loss:.2f}" in err and "forecast" in err and "ends at" in err
    assert err.count("speed that it was planned for") == err.count("still about that of") == 1


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 99), min_size=2, unique=True), st.floats(0, 0.4), st.floats(2, 9))
def test_a_loss_that_is_linear_in_log_time_is_forecast_exactly(percents, slope, final):
    found = forecast([(p / 100, final - slope * math.log(p / 100)) for p in sorted(percents)])
    assert found.low < found.loss == pytest.approx(final) and found.loss < found.high
