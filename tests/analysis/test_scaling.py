import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgetlm.analysis.scaling import fit_joint_law, fit_size_law
from budgetlm.analysis.trends import fit_line, pareto_front, spearman

N, D = np.array([*itertools.product(np.geomspace(1e6, 1e9, 5), np.geomspace(2e7, 2e10, 4))]).T
KAPLAN = 0.076, 0.103, 6.4e13, 1.8e13


def losses(alpha_n, alpha_d, nc, dc):
    return ((nc / N) ** (alpha_n / alpha_d) + dc / D) ** alpha_d


@pytest.mark.parametrize("truth", [KAPLAN, (0.3, 0.25, 1e10, 2e11)])
def test_known_exponents_are_recovered(truth):
    law = fit_joint_law(N.tolist(), D.tolist(), losses(*truth).tolist(), resamples=2)
    found = [each.value for each in (law.alpha_n, law.alpha_d, law.log10_nc, law.log10_dc)]
    assert found == pytest.approx([*truth[:2], *map(math.log10, truth[2:])], rel=1e-3)
    assert law.predict(N[7], D[7]) == pytest.approx(losses(*truth)[7], rel=1e-4)


@pytest.mark.slow
def test_bootstrap_intervals_cover_and_are_not_vacuous():
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        noisy = losses(*KAPLAN) * np.exp(rng.normal(0, 0.005, len(N)))
        law = fit_joint_law(N.tolist(), D.tolist(), noisy.tolist(), resamples=60)
        for fitted, truth in zip((law.alpha_n, law.alpha_d), KAPLAN, strict=False):
            covered.append(fitted.ci[0] < truth < fitted.ci[1])
            assert fitted.ci[1] - fitted.ci[0] < 0.2 * truth
    assert np.mean(covered) >= 0.85


def test_the_size_law_is_recovered_and_needs_a_range_of_sizes():
    sizes = [1e6, 1e7, 1e8, 1e9]
    law = fit_size_law(sizes, [(8.8e13 / size) ** 0.076 for size in sizes])
    assert (law.alpha, law.predict(8.8e13)) == pytest.approx((0.076, 1))
    assert fit_size_law([1e6, 1.01e6, 1.02e6], [3, 2, 1]) is None
    assert fit_joint_law(N.tolist(), [1e9] * len(N), losses(*KAPLAN).tolist()) is None


def test_lines_and_rank_correlation_against_worked_values():
    line = fit_line([1, 2, 3, 4], [2, 4, 5, 9])
    assert (line.slope, line.intercept) == pytest.approx((2.2, -0.5))
    assert line.ci[1] - 2.2 == pytest.approx(4.303 * math.sqrt(1.8 / 2 / 5), rel=1e-3)
    assert spearman([1, 2, 3, 4, 5], [10, 30, 20, 50, 400]).rho == pytest.approx(0.9)
    assert spearman([1, 2, 3, 4], [0, 0, 0, 0]) is None and fit_line([1, 1, 2], [1, 2, 3]) is None


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=10))
def test_the_front_is_what_nothing_beats(points):
    unbeaten = [
        index
        for index, p in enumerate(points)
        if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    ]
    assert sorted(pareto_front(points)) == unbeaten
