import math
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from budgetlm.evaluation.kinds import KINDS
from budgetlm.evaluation.task_metric import TaskMetric

CLASSES, NUMBER, SPAN = KINDS["classes"], KINDS["number"], KINDS["span"]
seeded = settings(max_examples=40, derandomize=True, deadline=None)


def pairs_of(values):
    return st.lists(st.tuples(values, values), min_size=2, max_size=30)


@pytest.mark.slow
@seeded
@given(st.integers(1, 3).flatmap(lambda top: pairs_of(st.integers(0, top))))
def test_class_metrics_match_scikit_learn(pairs):
    answers, labels = zip(*pairs, strict=True)
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "accuracy": reference.accuracy_score(labels, answers),
            "matthews": reference.matthews_corrcoef(labels, answers),
            "macro_f1": reference.f1_score(labels, answers, average="macro"),
            "f1": reference.f1_score(labels, answers, labels=[1], average="macro"),
        }
    found = CLASSES.compute(expected, answers, labels)
    assert found == pytest.approx({name: 100 * value for name, value in expected.items()}, abs=1e-9)


@seeded
@given(pairs_of(st.integers(-8, 8).map(float)), st.sampled_from([1e-6, 1.0, 1e6]))
def test_correlations_match_scipy_at_any_scale_and_are_never_nan(pairs, scale):
    answers, labels = [a * scale for a, _ in pairs], [b for _, b in pairs]
    with warnings.catch_warnings(action="ignore"):
        expected = [stats.pearsonr(answers, labels)[0], stats.spearmanr(answers, labels)[0]]
    found = NUMBER.compute(["pearson", "spearman"], answers, labels)
    wanted = [0 if math.isnan(value) else 100 * value for value in expected]
    assert list(found.values()) == pytest.approx(wanted, abs=1e-2)


@pytest.mark.parametrize("answers", [[2.5] * 3, [1.0, math.nan, 2.0], [2.5, 2.5000002, 2.5]])
def test_a_collapsed_regression_scores_zero(answers):
    assert NUMBER.is_collapsed(answers)
    assert set(NUMBER.compute(["pearson", "spearman"], answers, [1.0, 2.0, 4.0]).values()) == {0}


def test_constant_classes_have_no_matthews_correlation():
    assert CLASSES.compute(["matthews"], [1] * 1043, [1] * 721 + [0] * 322) == {"matthews": 0}


def test_answers_are_normalised_and_take_their_best_match():
    answers = ["The Red apple!", "blue sky", ""]
    accepted = [("grass", "red apple"), ("sky",), ("sun",)]
    found = SPAN.compute(["exact_match", "answer_f1"], answers, accepted)
    assert found == pytest.approx({"exact_match": 100 / 3, "answer_f1": 100 * (1 + 2 / 3) / 3})


def test_a_multirc_question_counts_only_if_all_its_answers_are_right():
    found = TaskMetric("multirc", "superglue").compute(
        predictions=[1, 0, 1, 1], references=[1, 0, 1, 0], groups=["a", "a", "b", "b"]
    )
    assert found == pytest.approx({"f1": 80, "group_match": 50})


@pytest.mark.parametrize(
    ("suite", "task", "predictions", "references"),
    [
        ("superglue", "copa", [0, 1], [0, 0]),
        ("squad", "squad", ["sky", "sun"], [["sky", "blue sky"], ["snow"]]),
        ("cogs", "cogs", ["a ( x )", "b ( x )"], ["a ( x )", "c ( x )"]),
        ("small", "upos", [["DET", "ADJ"]], [["DET", "NOUN"]]),
        ("blimp", "blimp", [0.5, -0.5], [0, 0]),
    ],
)
def test_the_evaluate_metric_takes_each_kinds_values(suite, task, predictions, references):
    found = TaskMetric(task, suite).compute(predictions=predictions, references=references)
    assert set(found.values()) == {50}


def test_the_evaluate_metric_keeps_fractions():
    metric = TaskMetric("stsb")
    metric.add_batch(predictions=[0.1, 0.2], references=[1.0, 2.0])
    metric.add(prediction=0.9, reference=3.0)
    pearson = 100 * stats.pearsonr([0.1, 0.2, 0.9], [1, 2, 3])[0]
    assert metric.compute() == pytest.approx({"pearson": pearson, "spearman": 100}, abs=1e-2)
