import csv
import math
import re

import pytest
from scipy import stats

import budgetlm
from budgetlm import UserError
from budgetlm.clock import Budget
from budgetlm.studies import page
from budgetlm.studies.outcomes import read_trial, update_trial
from budgetlm.studies.sweep_plan import read_plan
from made_up_study import write_study

BUDGETS = [Budget(seconds=60.0), Budget(tokens=10**6)]
SHAPES = {f"L{depth}": (depth, round(256 / math.sqrt(depth))) for depth in (1, 2, 4, 8)}


def saturating(depth, params, tokens, seed):
    """Depth helps up to 4 and a hair beyond, and tokens always do."""
    noise = 0.003 * ((seed + depth) % 3)
    return 20 - math.log(tokens) + 0.4 / min(depth, 4) - 1e-4 * depth + noise


@pytest.fixture
def folder(tmp_path):
    return write_study(tmp_path, SHAPES, BUDGETS, saturating, score=lambda loss: 90 - loss**2)


def test_rankings_by_time_and_by_tokens_and_where_they_differ(folder):
    found = budgetlm.summarise(folder)
    by_time, by_tokens, score_by_time, _ = found.rankings
    assert by_time.order == score_by_time.order == ["L2", "L1", "L4", "L8"]
    assert (by_tokens.order, by_tokens.ranks) == (["L8", "L4", "L2", "L1"], [1, 1, 3, 4])
    assert (by_time.just_deep_enough, by_tokens.just_deep_enough) == ("L2", "L4")
    assert by_time.front == score_by_time.front == ["L1", "L2"]
    swaps = {(s.a, s.b): s.at_tokens for s in found.swaps if s.measure == "val_loss"}
    real = {(a, b): "worse" for a in ("L1", "L2") for b in ("L4", "L8")}
    assert swaps == real | {("L4", "L8"): "cannot tell"}


def test_costs_correlation_and_deviations(folder):
    found = budgetlm.summarise(folder)
    slopes = {cost: line.slope for cost, line in found.costs.items()}
    assert slopes == pytest.approx(
        {"ms_per_1000_tokens": 5, "latency_ms": 2, "peak_memory_bytes": 7e6}
    )
    assert found.correlations["stsb"].rho == pytest.approx(-1)
    fit = found.scaling[1]
    assert fit.law is None and found.joint_law is None and not found.cautions
    assert fit.deviations["L1"] - fit.deviations["L4"] == pytest.approx(0.3 / 6.4, rel=0.02)


def test_a_slow_machine_matters_only_under_a_budget_of_time(folder):
    for budget in BUDGETS:
        trial = next(each for each in read_plan(folder).trials() if each.budget == budget)
        result = read_trial(folder, trial).result
        slow = {"tokens_per_s": 0.7 * result.tokens_per_s}
        update_trial(folder, trial, result=result.model_copy(update=slow))
    [caution] = budgetlm.summarise(folder).cautions
    assert caution.startswith("1 timed run trained at under 80%")


def test_a_slow_calibration_is_no_caution(folder):
    trial = next(each for each in read_plan(folder).trials() if each.budget.seconds)
    result = read_trial(folder, trial).result
    slow = result.calibration.model_copy(update={"matmul_flops_per_s": 1e6})
    update_trial(folder, trial, result=result.model_copy(update={"calibration": slow}))
    assert not budgetlm.summarise(folder).cautions


@pytest.mark.slow
def test_exponents_are_recovered_from_runs_and_an_odd_shape_stands_out(tmp_path):
    def kaplan(depth, params, tokens, seed):
        law = ((6.4e13 / params) ** (0.076 / 0.103) + 1.8e13 / tokens) ** 0.103
        return law * (1.004 if depth == 3 else 1)

    shapes = {f"L{depth}": (depth, 64 * depth) for depth in (1, 2, 3, 4, 8, 16)}
    budgets = [Budget(tokens=10**power) for power in (7, 9, 13)]
    found = budgetlm.summarise(write_study(tmp_path, shapes, budgets, kaplan, seeds=1))
    law, ample = found.joint_law, found.scaling[-1]
    assert (law.alpha_n.value, law.alpha_d.value) == pytest.approx((0.076, 0.103), rel=0.02)
    assert ample.law.alpha == pytest.approx(0.076, rel=0.01)
    assert max(ample.deviations, key=ample.deviations.get) == "L3"
    assert found.rankings[0].just_deep_enough is None and "one seed" in found.cautions[0]
    assert "bootstrap" in budgetlm.report(tmp_path).read_text()


@pytest.mark.slow
def test_the_page_and_sheet_keep_names_as_text_and_other_files_safe(tmp_path):
    shapes = {"<script>$x^$": (1, 64), "=cmd()": (1, 128), "deep": (4, 64)}
    path = budgetlm.report(write_study(tmp_path, shapes, BUDGETS, saturating, lambda x: 50 - x))
    text = path.read_text()
    assert "<script>" not in text and "&lt;script&gt;" in text and text.count("<img") == 8
    rows = list(csv.DictReader(path.with_suffix(".csv").read_text().splitlines()))
    assert rows[1]["recipe"] == "'=cmd()"
    assert float(rows[5]["val_loss"]) == pytest.approx(saturating(4, 0, 10**6, 0))
    (tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(UserError, match="not written by budgetlm"):
        budgetlm.report(tmp_path, tmp_path / "mine.html")


@pytest.mark.parametrize(
    ("once", "order"),
    [("l4", "L4 ≈ L2 &gt; L1"), ("l2", "L4 ≈ L2 &gt; L1"), ("l1", "L4 &gt; L2 ≈ L1")],
)
def test_a_row_with_one_seed_hides_no_gap_between_the_others(tmp_path, once, order):
    shapes = {name: SHAPES[name] for name in ("L1", "L2", "L4")}
    write_study(tmp_path, shapes, BUDGETS[1:], saturating)
    for file in tmp_path.glob(f"outcomes/{once}-*_seed[12].json"):
        file.unlink()
    assert order in budgetlm.report(tmp_path).read_text()


@pytest.fixture
def page_of(monkeypatch):
    """Return a page's headings and text, without drawing its plots."""
    monkeypatch.setattr(page, "svg", lambda draw, scale: "<svg/>")

    def page_of(folder):
        text = budgetlm.report(folder).read_text()
        return re.findall("<h2>(.*)</h2>", text), text

    return page_of


def test_a_gap_smaller_than_the_luck_of_the_seeds_is_ranked(tmp_path, page_of):
    def lucky(depth, params, tokens, seed):
        return 5 + seed - 0.01 * depth + 1e-4 * ((seed + depth) % 3)

    write_study(tmp_path, SHAPES, BUDGETS[1:], lucky, score=lambda loss: 100 - 10 * loss)
    found, scored = budgetlm.summarise(tmp_path).rankings
    assert (found.text, found.beats["L2"]) == ("L8 > L4 > L2 > L1", ["L1"])
    last, first = ([lucky(depth, 0, 0, seed) for seed in range(3)] for depth in (1, 8))
    low, high = stats.ttest_rel(last, first).confidence_interval()
    assert found.gaps["L1"].ci == pytest.approx((low, high)) and "L8" not in found.gaps
    assert scored.gaps["L1"].ci == pytest.approx((10 * low, 10 * high))
    assert "L2: 0.060 ± 0.000<br>L1: 0.070 ± 0.000" in page_of(tmp_path)[1]


@pytest.mark.parametrize("odd", [{"objective": {"kind": "causal"}}, {"model": {"length": 32}}])
def test_unlike_losses_are_ranked_and_fitted_apart_and_scores_together(tmp_path, page_of, odd):
    shapes = {f"L{depth}": (depth, 64) for depth in (1, 2, 4, 8)}
    tables = {"L1": odd, "L8": odd, "L4": {"model": {"length": 512}}}
    write_study(tmp_path, shapes, BUDGETS, saturating, lambda x: 50 - x, tables=tables)
    found, apart = budgetlm.summarise(tmp_path), [{"L1", "L8"}, {"L2", "L4"}] * 2
    assert [set(each.order) for each in found.rankings] == [*apart, set(shapes), set(shapes)]
    assert [set(fit.deviations) for fit in found.scaling] == apart
    assert [{s.a, s.b} for s in found.swaps if s.measure == "val_loss"] == apart[:2]
    assert found.joint_law is None and not found.correlations
    headings, text = page_of(tmp_path)
    assert "ranked apart" in text and "Does loss predict the scores?" not in headings


RATES = {"a": {"objective": {"rate": 0.1}}, "b": {"objective": {"rate": 0.3}}}
KINDS = {"a": {"optim": {"kind": "adamw"}}, "b": {"optim": {"kind": "muon"}}}
FRONT, DEPTHS = "Quality against cost", ["Quality against depth", "Cost against depth"]


@pytest.mark.parametrize(
    ("depths", "tables", "seeds", "headings"),
    [
        ((1, 2), {}, 3, ["Rankings", *DEPTHS, FRONT, "Loss by shape"]),
        ((1, 2), KINDS, 3, ["Rankings", "Quality", FRONT]),
        ((2, 2), RATES, 3, ["Rankings", "Quality against objective.rate"]),
        ((2, 2), KINDS, 1, ["Quality"]),
    ],
)
def test_a_page_has_only_what_its_study_supports(
    tmp_path, page_of, depths, tables, seeds, headings
):
    shapes = {name: (depth, 64) for name, depth in zip("ab", depths, strict=True)}
    write_study(tmp_path, shapes, BUDGETS[1:], saturating, seeds=seeds, tables=tables)
    found, text = page_of(tmp_path)
    assert found == headings and ("deep enough" in text) == (DEPTHS[0] in headings)
    assert not re.search(r">#\d|L\(N|matched time", text)


@pytest.mark.parametrize(
    ("budget", "caution"), [(0, "do not compare"), (1, "but not their speeds")]
)
def test_unlike_devices_spoil_timed_runs_and_speeds(tmp_path, page_of, budget, caution):
    write_study(tmp_path, SHAPES, [BUDGETS[budget]], saturating)
    trial = read_plan(tmp_path).trials()[0]
    moved = read_trial(tmp_path, trial).result.model_copy(update={"device_name": "Another"})
    update_trial(tmp_path, trial, result=moved)
    headings, text = page_of(tmp_path)
    assert caution in text and headings == ["Rankings", DEPTHS[0], "Loss by shape"]
