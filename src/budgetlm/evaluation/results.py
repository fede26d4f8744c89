"""What an evaluation stores, and the arithmetic from per-seed scores to its average."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Literal

from pydantic import Field

from budgetlm.io.files import content_hash, read_stored
from budgetlm.spec import Count, NonNegative, Positive, Probability, Share, Spec, Stored, unstored

EVALUATIONS = "evaluations"
"""The folder, inside a run, that holds one JSON file for each evaluation."""
FINE_TUNING = "fine-tuning"
OWN = "own"
"""The name of the suite, and of the usual protocol, for a task of your own."""

Score = Annotated[float, Field(ge=-100, le=100)]


class Settings(Spec):
    """Everything about fine-tuning that can change a score."""

    seeds: Count
    """Fine-tunings of each task, with seeds 0, 1, and so on."""
    epochs: Annotated[int, Field(ge=0)]
    lr: Positive
    batch_size: Count
    max_length: Count
    """In tokens. A model that cannot read so many is given as many as it can."""
    max_train_rows: Count | None = None
    warmup: Share
    """The share of steps over which the rate rises. A cosine then takes it to zero."""
    beta1: Probability
    beta2: Probability
    eps: Positive
    weight_decay: NonNegative
    clip: Positive | None = None
    dropout: Probability
    pooling: Literal["first", "mean"]
    standardise: bool = False
    """Learn numbers at mean 0 and deviation 1. A short run is otherwise spent on their mean."""
    lr_width: Annotated[Count | None, unstored(None)] = None
    """If set, `lr` is for a model of this width, and falls in proportion for a wider one."""
    lr_factors: Annotated[list[Positive], unstored([])] = Field(default=[])
    """Multiples of the rate to try. The best on held-out training rows is kept."""
    tuning_rows: Annotated[int, Field(ge=0), unstored(0)] = 0
    """How many training rows are held out for that choice."""

    def rates(self, width: int) -> list[float]:
        """The peak rates to try on a model of this width."""
        lr = self.lr * self.lr_width / width if self.lr_width else self.lr
        return [float(f"{lr * factor:.2g}") for factor in self.lr_factors] or [lr]

    @property
    def hash(self) -> str:
        # Leaving defaults out lets a later release add a setting without changing old hashes.
        return content_hash(self.model_dump(exclude_defaults=True))


class Protocol(Spec):
    name: str
    version: Count
    settings: Settings
    """As they were used, after any override."""
    overridden: list[str]
    """The settings that differ from the named protocol's own. Empty for a standard result."""
    hash: str
    """`settings.hash`."""


class RateTrial(Spec):
    lr: Positive
    score: Score
    """On the rows held out of the training split."""


class TaskResult(Spec):
    """One validation split of one task. Scores are out of 100."""

    metric: str
    """What `score` measures. `a+b` is the mean of two entries of `metrics`."""
    score: Score
    """The median of `scores`."""
    scores: Annotated[list[Score], Field(min_length=1)]
    """In the order of the seeds."""
    collapsed: bool
    """Whether any seed gave one answer to every row, or numbers that were not finite."""
    collapsed_seeds: list[int]
    metrics: dict[str, Score]
    """The median over seeds of each metric that is usually reported for the task."""
    categories: dict[str, Score] = Field(default_factory=dict)
    """The median score within each category of rows, where the task has them."""
    majority: Score | None
    """The score for always giving the commonest training label, where that has a meaning."""
    tfidf: Score | None = None
    """The score of a linear model on TF-IDF vectors of the same training rows."""
    method: str = FINE_TUNING
    """How the model was scored: also `linear probe`, or a way to score a sentence zero-shot."""
    lr: Positive | None = None
    """The rate that was chosen, if the protocol tries several."""
    rate_trials: list[RateTrial] = Field(default=[])
    averaged: bool
    """Whether `score` counts towards the average."""
    split: str
    fingerprint: str
    """Hashes the text and labels of the training and scored rows, in any order or file format."""
    train_rows: int
    """Labelled rows in the training split, before any cap."""
    trained_rows: int
    scored_rows: int
    skipped_rows: int
    """Broken or unlabelled rows that were left out of either split."""
    complete: bool | None
    """Whether both splits have the official number of rows. None for a user's own task."""
    seconds: NonNegative
    """Fine-tuning and scoring, summed over seeds. Splits of one task repeat the same figure."""


class ModelInfo(Spec):
    """The model that was evaluated."""

    kind: Literal["run", "untrained", "transformers"]
    name: str
    """A recipe's name, a Hub name or a folder's own name, and never a path."""
    fingerprint: str
    """Hashes the weights and tokenizer, or for an untrained model its shape and tokenizer."""
    run_id: str | None = None
    max_length: Count | None = None
    """The most tokens that the model can read, if it has a limit."""


class Evaluation(Stored):
    model: ModelInfo
    suite: str
    protocol: Protocol
    average: Score | None
    """The mean of the averaged tasks' scores. None if any task failed."""
    complete: bool
    """Whether this is the whole suite on all of its official data. If not, `average` is not it."""
    tasks: dict[str, TaskResult]
    failed: dict[str, str]
    """The cause, for each task that has no score."""
    data_fingerprint: str
    """`data_fingerprint(tasks)`."""
    device_name: str
    precision: Literal["fp32", "bf16", "fp16"]
    versions: dict[str, str]


class Evaluated(Evaluation):
    """An evaluation, and where its files are. The stored result holds no path."""

    file: Path
    """The JSON file that holds the result."""
    saved_model: Path | None
    """The folder of the model that was fine-tuned on your own task, for `predict`."""
    archive: Path | None
    """The zip file of GLUE's test answers, if one was written."""
    submitted: Path | None = None
    """The file that `submit` added to the leaderboard."""

    def stored(self) -> Evaluation:
        """Return the evaluation as it is stored, without the paths."""
        return Evaluation(**self.model_dump(include=set(Evaluation.model_fields)))


def task_score(scores: list[float]) -> float:
    """Return a task's score, which is the median over its seeds."""
    return median(scores)


def average(tasks: Mapping[str, TaskResult], failed: Mapping[str, str]) -> float | None:
    counted = [task_score(task.scores) for task in tasks.values() if task.averaged]
    return fmean(counted) if counted and not failed else None


def data_fingerprint(tasks: Mapping[str, TaskResult]) -> str:
    """One hash for which tasks were scored, and on what."""
    return content_hash({name: task.fingerprint for name, task in tasks.items()})


def recompute(evaluation: Evaluation) -> Evaluation:
    """A copy whose scores, average and hashes are worked out afresh. A sound file equals it."""
    tasks = {
        name: task.model_copy(update={"score": task_score(task.scores)})
        for name, task in evaluation.tasks.items()
    }
    protocol = evaluation.protocol
    return evaluation.model_copy(
        update={
            "tasks": tasks,
            "average": average(tasks, evaluation.failed),
            "data_fingerprint": data_fingerprint(tasks),
            "protocol": protocol.model_copy(update={"hash": protocol.settings.hash}),
        }
    )


def read_evaluations(run_folder: Path | str) -> list[Evaluation]:
    """A run's evaluations, oldest first. Those of its untrained floor are left out."""
    paths = (Path(run_folder) / EVALUATIONS).glob("*.json")
    oldest_first = sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name))
    found = [read_stored(path, Evaluation) for path in oldest_first]
    return [evaluation for evaluation in found if evaluation.model.kind == "run"]
