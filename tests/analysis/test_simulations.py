"""The promises that the statistics make, checked on simulated seeds."""

import numpy as np
import pytest

from budgetlm.analysis import difference, estimate, prediction_interval, seeds_to_settle

pytestmark = pytest.mark.slow

TRIALS = 3000  # a rate near 5% is then known to about 0.4 points


def draw(rng, seeds, mean=70.0, sd=1.0, trials=TRIALS):
    return [estimate(row) for row in rng.normal(mean, sd, (trials, seeds)).tolist()]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("seeds_a", "seeds_b", "least"), [(3, 3, 0.025), (5, 5, 0.035), (10, 10, 0.04), (2, 10, 0.015)]
)
def test_identical_recipes_are_called_different_about_one_time_in_twenty(
    rng, seeds_a, seeds_b, least
):
    pairs = zip(draw(rng, seeds_a), draw(rng, seeds_b), strict=True)
    rate = np.mean([difference(a, b).verdict != "cannot tell" for a, b in pairs])
    print(f"{seeds_a} against {seeds_b} seeds: called different {rate:.1%} of the time")
    assert least < rate < 0.06


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_the_interval_covers_the_true_mean(rng, seeds):
    covered = np.mean([each.ci[0] < 70 < each.ci[1] for each in draw(rng, seeds)])
    print(f"{seeds} seeds: covered {covered:.1%} of the time")
    assert covered == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(("seeds_a", "seeds_b", "sd_a"), [(3, 3, 1), (3, 3, 4), (4, 8, 4)])
def test_the_interval_covers_the_true_difference(rng, seeds_a, seeds_b, sd_a):
    pairs = zip(draw(rng, seeds_a, 72, sd_a), draw(rng, seeds_b), strict=True)
    intervals = [difference(a, b).ci for a, b in pairs]
    assert 0.93 < np.mean([low < 2 < high for low, high in intervals]) < 0.975


def test_the_prediction_interval_covers_a_rerun(rng):
    pairs = zip(draw(rng, 3), draw(rng, 2), strict=True)
    cases = [(prediction_interval(known, 2), rerun.mean) for known, rerun in pairs]
    covered = np.mean([low < mean < high for (low, high), mean in cases])
    assert covered == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("gap", [1.0, 2.0])
def test_the_advised_seeds_settle_it_four_times_in_five(rng, gap):
    seeds = seeds_to_settle(estimate([69 + gap, 70 + gap, 71 + gap]), estimate([69, 70, 71]))
    sides = draw(rng, seeds, 70 + gap, trials=800), draw(rng, seeds, trials=800)
    settled = np.mean([difference(a, b).verdict == "better" for a, b in zip(*sides, strict=True)])
    assert 0.76 < settled < 0.9
