"""How the model that is saved does on a user's own task: by class, and against a baseline."""

import logging
from collections.abc import Sequence
from statistics import pstdev
from typing import Any

from budgetlm.evaluation.results import Diagnosis, Lead
from budgetlm.evaluation.scores import headline_of
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task

log = logging.getLogger(__name__)

MOST_TFIDF_CHARS = 50_000_000
GROUPS, T_95 = 10, 2.262
"""The jackknife's groups of rows, and Student's t for one fewer degrees of freedom."""


def diagnose(
    task: Task,
    train: Sequence[Example],
    scored: Sequence[Example],
    answers: Sequence[Any],
    weighted: bool,
) -> Diagnosis:
    tally = task.kind.tally(task, answers, [example.label for example in scored])
    name, baseline = "tfidf", None
    if sum(len(text) for each in (*train, *scored) for text in each.texts) > MOST_TFIDF_CHARS:
        log.info("There is too much text for the TF-IDF baseline. --max-train-rows would allow it.")
    else:
        baseline = task.kind.custom_tfidf_answers(train, scored, weighted)
    if baseline is None:
        name, baseline = "majority", task.kind.majority_answers(train, scored)
    return Diagnosis(
        metrics=task.kind.compute(
            task.metrics, answers, [e.label for e in scored], [e.group for e in scored]
        ),
        classes=tally.class_scores() if tally else {},
        confusion=tally.confusion() if tally else {},
        lead=None if baseline is None else _lead(task, scored, answers, name, baseline),
    )


def _lead(
    task: Task, scored: Sequence[Example], answers: Sequence[Any], name: Any, other: Sequence[Any]
) -> Lead:
    """Compare both on the same rows. The interval comes from leaving out each tenth in turn."""
    rows = sorted(zip(scored, answers, other, strict=True), key=lambda row: row[0].digest())

    def scores(left_out: int | None) -> tuple[float, float]:
        kept = (row for number, row in enumerate(rows) if number % GROUPS != left_out)
        examples, ours, theirs = zip(*kept, strict=True)
        return headline_of(task, examples, ours), headline_of(task, examples, theirs)

    score, baseline_score = scores(None)
    ci = None
    if len(rows) >= GROUPS:
        differences = [ours - theirs for ours, theirs in map(scores, range(GROUPS))]
        ci = T_95 * (GROUPS - 1) ** 0.5 * pstdev(differences)
    return Lead(baseline=name, baseline_score=baseline_score, points=score - baseline_score, ci=ci)
