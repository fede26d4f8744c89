import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgetlm import UserError
from budgetlm.clock import Budget, Clock
from budgetlm.io.text import duration
from budgetlm.optim.schedules import BatchSpec, Schedule
from budgetlm.runtime.suspend import SuspendAwareTimer
from tiny import FakeTime

seeded = settings(max_examples=100, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("amounts", "words"),
    [
        ({"hours": 0}, "--hours 0 is no budget"),
        ({"seconds": -1}, "above zero"),
        ({"minutes": float("nan")}, "above zero"),
        ({"hours": 1e9}, "past the limit"),
        ({"tokens": 10**400}, "past the limit"),
        ({}, "exactly one"),
        ({"hours": 1, "tokens": 5}, "exactly one"),
    ],
)
def test_a_bad_budget_is_named(amounts, words):
    with pytest.raises(UserError, match=words):
        Budget.of(**amounts)


def test_compilation_is_charged_but_leaves_the_warm_up_whole():
    now = FakeTime()
    clock = Clock(Budget(seconds=100), now)
    clock.start()
    with clock.compiling():
        now.value += 20
    assert (clock.elapsed_s, clock.compile_s, clock.progress) == (20, 20, 0)
    now.value += 40
    assert (clock.progress, clock.left_s) == (0.5, 40)
    assert clock.fits(39, 1) and not clock.fits(41, 1)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["step", "compile", "resume"]), st.floats(0, 30))))
def test_progress_never_goes_back_and_only_running_time_is_charged(events):
    now = FakeTime()
    clock, charged = Clock(Budget(seconds=100), now), 0.0
    clock.start()
    for event, seconds in events:
        before = clock.progress
        if event == "resume":
            state, clock = clock.state_dict(), Clock(clock.budget, now)
            now.value += seconds
            clock.load_state_dict(state)
            clock.start()
        elif event == "compile":
            with clock.compiling():
                now.value += seconds
        else:
            now.value += seconds
        charged += 0 if event == "resume" else seconds
        assert before - 1e-9 <= clock.progress <= 1
        assert clock.elapsed_s == pytest.approx(charged, abs=1e-6)


def test_a_suspended_process_is_not_charged_but_a_busy_one_is():
    wall, cpu = FakeTime(), FakeTime()
    awake = SuspendAwareTimer(wall, cpu)
    for _ in range(20):  # waiting for a disk, while the heartbeat goes on
        wall.value += 0.5
        awake.read()
    wall.value, cpu.value = 70, 60  # one long call that holds the interpreter
    assert awake.read() == 70
    wall.value += 8 * 3600
    assert (awake.read(), awake.paused_s) == (70, 8 * 3600)


def test_crammeds_schedule_and_ramp():
    schedule, batch = Schedule(start=0.25, warmup=0.75, decay=0.25), BatchSpec(size=8192, ramp=0.6)
    assert [schedule.factor(p) for p in (0, 0.375, 0.75, 0.875, 1)] == [0.25, 0.625, 1, 0.5, 0]
    assert [batch.size_at(p) for p in (0, 0.3, 0.6, 1)] == [128, 4096, 8192, 8192]


@seeded
@given(st.integers(1, 5000), st.none() | st.integers(1, 500), *[st.floats(0, 1)] * 3)
def test_a_ramp_only_grows(size, start, ramp, one, other):
    batch = BatchSpec(size=size, start=start, ramp=ramp)
    assert (
        1
        <= batch.size_at(min(one, other))
        <= batch.size_at(max(one, other))
        <= batch.size_at(1)
        == size
    )


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.25, "0.25 s"), (182, "3.03 min"), (86_400, "24 h"), (3600 * 50_812, "50,800 h")],
)
def test_a_duration_has_three_digits_and_no_exponent(seconds, words):
    assert duration(seconds) == words
