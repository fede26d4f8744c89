import subprocess
import sys
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from budgetlm.analysis import difference, estimate, mean_by_seed, seeds_to_settle, shared_ranks

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
scores = st.lists(st.integers(0, 1000).map(lambda n: n / 10), min_size=1, max_size=5).map(estimate)


def around(mean, spread=0.1):
    return estimate([mean - spread, mean, mean + spread])


def test_intervals_match_scipy():
    a, b = [61.2, 63.0, 62.1, 60.4], [58.0, 59.9, 52.3, 57.7]
    assert estimate(a).ci == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference(estimate(a), estimate(b)).ci == pytest.approx(welch)


def test_a_lower_loss_is_better():
    assert difference(around(4), around(5), higher_is_better=False).verdict == "better"
    assert shared_ranks([around(5), around(4)], higher_is_better=False) == [2, 1]


def test_one_seed_never_gives_a_verdict():
    result = difference(estimate([99.0]), around(10))
    assert (result.verdict, result.ci, result.mean) == ("cannot tell", None, 89)


def test_equal_collapsed_scores_are_not_parted_by_rounding():
    a, b = estimate([0.1] * 3), estimate([0.1] * 7)
    assert difference(a, b).verdict == "cannot tell"
    assert seeds_to_settle(a, b) is None


def test_repeats_of_a_seed_count_once():
    assert mean_by_seed([(7, 1.0), (2, 5.0), (7, 3.0)]) == [5.0, 2.0]


@pytest.mark.parametrize("values", [[], [1.0, float("nan")], [float("inf")]])
def test_an_estimate_needs_finite_values(values):
    with pytest.raises(ValueError, match="finite"):
        estimate(values)


def test_close_rows_share_a_rank_and_one_seed_has_none():
    rows = [around(50), around(60), estimate([99.0]), around(60.05)]
    assert shared_ranks(rows) == [3, 1, None, 1]


def test_a_noisy_row_does_not_tie_the_table():
    assert shared_ranks([estimate([40.0, 90.0]), around(60), around(50)]) == [1, 1, 3]


@quick
@given(scores, scores)
def test_swapping_sides_mirrors_the_verdict(a, b):
    mirror = {"better": "worse", "worse": "better", "cannot tell": "cannot tell"}
    assert difference(b, a).verdict == mirror[difference(a, b).verdict]


@quick
@given(st.lists(scores, max_size=7))
def test_ranks_follow_the_means_and_never_join_different_rows(rows):
    ranks = shared_ranks(rows)
    ranked = [(rank, row) for rank, row in zip(ranks, rows, strict=True) if row.seeds > 1]
    for (rank_a, a), (rank_b, b) in combinations(ranked, 2):
        if rank_a == rank_b:
            assert difference(a, b).verdict == "cannot tell"
        else:
            assert (rank_b - rank_a) * (a.mean - b.mean) >= 0


@pytest.mark.slow
def test_analysis_does_not_load_torch():
    check = "import sys, budgetlm.analysis.measures; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
