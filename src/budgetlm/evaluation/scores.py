"""Score one seed's answers, and combine all seeds' scores into a task's result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Annotated, Any

from pydantic import Field

from budgetlm.evaluation.results import (
    FINE_TUNING,
    Diagnosis,
    RateTrial,
    Score,
    TaskResult,
    task_score,
)
from budgetlm.evaluation.tasks.data import TaskData
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.runtime.trials import Outcome
from budgetlm.spec import Spec, Stored, unstored


class SplitScore(Spec):
    """The scores of one seed on one split."""

    score: Score
    metrics: dict[str, Score]
    categories: dict[str, Score]
    collapsed: bool


class SeedResult(Stored):
    """One finished (task, seed) pair, as it is kept for resuming."""

    splits: dict[str, SplitScore]
    tests: dict[str, list[str]] = Field(default_factory=dict)
    """The answers for each file of a test submission."""
    seconds: float
    method: str = FINE_TUNING
    lr: float | None = None
    """The rate that was chosen, if the protocol tries several."""
    rate_trials: list[RateTrial] = Field(default=[])
    code: Annotated[str | None, unstored(None)] = None
    """The hash of the code that made it. Other code runs the seed again."""
    step_path: Annotated[str, unstored("plain")] = "plain"
    path_trials: Annotated[list[Outcome], unstored([])] = Field(default=[])
    cut_rows: Annotated[int, unstored(0)] = 0
    windowed_rows: Annotated[int, unstored(0)] = 0
    diagnosis: Annotated[Diagnosis | None, unstored(None)] = None


def score(task: Task, examples: Sequence[Example], answers: Sequence[Any]) -> SplitScore:
    """Score answers against their examples' labels, overall and within each category."""
    found = _metrics(task, examples, answers)
    groups = defaultdict(list)
    if task.by_group:
        for example, answer in zip(examples, answers, strict=True):
            groups[example.group].append((example, answer))
    categories = {
        name: _headline(task, _metrics(task, *zip(*groups[name], strict=True)))
        for name in sorted(groups)
    }
    return SplitScore(
        score=_headline(task, found),
        metrics=found,
        categories=categories if len(categories) > 1 else {},
        collapsed=task.kind.is_collapsed(answers) and not _is_uniform(task, examples),
    )


def _is_uniform(task: Task, examples: Sequence[Example]) -> bool:
    """Say whether a user's rows all have one label, so that one answer to all may be right."""
    return task.is_custom and task.kind.is_collapsed([each.label for each in examples])


def task_results(
    data: TaskData, seed_results: Sequence[SeedResult], trained: Sequence[Example], with_tfidf: bool
) -> dict[str, TaskResult]:
    """Return each scored split's result by its reported name. `trained` is the rows used."""
    task, train = data.task, data.train.examples
    results, tried = {}, [each.path_trials for each in seed_results if each.path_trials]
    first = seed_results[0]
    lead = first.diagnosis.lead if first.diagnosis else None
    own_tfidf = lead.baseline_score if lead and lead.baseline == "tfidf" else None
    for split in task.scored:
        rows, seeds = data.scored[split.name], [each.splits[split.name] for each in seed_results]
        scores = [seed.score for seed in seeds]
        collapsed = [number for number, seed in enumerate(seeds) if seed.collapsed]
        official = task.train_rows in (None, len(train)) and len(rows.examples) == split.rows
        majority = task.kind.majority_answers(train, rows.examples)
        tfidf = task.kind.tfidf_answers(trained, rows.examples) if with_tfidf else None
        results[split.key or task.name] = TaskResult(
            metric=task.metric,
            score=task_score(scores),
            scores=scores,
            collapsed=bool(collapsed),
            collapsed_seeds=collapsed,
            metrics=_medians([seed.metrics for seed in seeds]),
            categories=_medians([seed.categories for seed in seeds]),
            majority=_baseline(task, rows.examples, majority),
            tfidf=_baseline(task, rows.examples, tfidf) if with_tfidf else own_tfidf,
            method=first.method,
            lr=first.lr,
            rate_trials=first.rate_trials,
            averaged=split.averaged,
            split=split.name,
            fingerprint=data.fingerprint(split.name),
            train_rows=len(train),
            trained_rows=len(trained),
            scored_rows=len(rows.examples),
            skipped_rows=data.train.skipped + rows.skipped,
            shared_rows=data.shared_rows,
            complete=None if task.is_custom else official,
            seconds=round(sum(each.seconds for each in seed_results), 2),
            step_paths=[each.step_path for each in seed_results] if tried else [],
            path_trials=tried[-1] if tried else [],
            cut_rows=first.cut_rows,
            windowed_rows=first.windowed_rows,
            diagnosis=first.diagnosis,
        )
    return results


def _metrics(task: Task, examples: Sequence[Example], answers: Sequence[Any]) -> dict[str, float]:
    labels, groups = [each.label for each in examples], [each.group for each in examples]
    return task.kind.compute(task.metrics, answers, labels, groups)


def _headline(task: Task, found: Mapping[str, float]) -> float:
    return fmean(found[name] for name in task.metric.split("+"))


def _medians(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: median(seed[name] for seed in seeds) for name in seeds[0]}


def headline_of(task: Task, examples: Sequence[Example], answers: Sequence[Any]) -> float:
    """Compute only the task's own score."""
    labels, groups = [each.label for each in examples], [each.group for each in examples]
    return _headline(task, task.kind.compute(task.metric.split("+"), answers, labels, groups))


def _baseline(task: Task, scored: Sequence[Example], answers: Sequence[Any] | None) -> float | None:
    return None if answers is None else headline_of(task, scored, answers)
