"""Score one model on one task, seed by seed. Finished seeds are stored, so work can resume."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from budgetlm import __version__
from budgetlm.errors import UserError
from budgetlm.evaluation.code_hash import code_hash
from budgetlm.evaluation.config import LoopOptions
from budgetlm.evaluation.finetune.shortcuts import without_cudnn_attention
from budgetlm.evaluation.finetune.windows import MOST_LENGTHS
from budgetlm.evaluation.models.base import EvalModel
from budgetlm.evaluation.progress import EvalProgress
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.scores import SeedResult
from budgetlm.evaluation.tasks.data import TaskData
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.io.files import content_hash, read_stored, write_stored
from budgetlm.runtime.hardware import Hardware

log = logging.getLogger(__name__)

CHARS_PER_TOKEN = 4


@dataclass
class TaskRunner(ABC):
    """Runs the seeds that are not stored yet. A subclass says how to score one."""

    eval_model: EvalModel
    data: TaskData
    settings: Settings
    hardware: Hardware
    store: Path
    """The folder of finished (task, seed) pairs."""
    save: Path | None = None
    """Where a runner that fine-tunes saves its first seed's model."""
    scratch: Path | None = field(default=None, kw_only=True)
    """An empty folder on the same disk as `save`."""
    options: LoopOptions = field(default_factory=LoopOptions, kw_only=True)
    results: list[SeedResult] = field(default_factory=list, init=False)
    """One for each seed so far."""

    @abstractmethod
    def run_seed(
        self, seed: int, progress: EvalProgress, earlier: Sequence[SeedResult]
    ) -> SeedResult:
        """Score one seed. `earlier` holds the results of the seeds before it."""

    @abstractmethod
    def seed_work(self, seed: int) -> float:
        """Estimate how many characters pass through the model, without tokenising any."""

    def seed_steps(self, seed: int) -> int:
        """Estimate the optimiser's steps. Each has a cost of its own, however short its batch."""
        return 0

    @property
    def distinct_seeds(self) -> int:
        """How many seeds to run. Without fine-tuning, they differ only in an untrained model."""
        return self.settings.seeds if self.eval_model.info.kind == "untrained" else 1

    @cached_property
    def train(self) -> list[Example]:
        """The examples that are learnt from."""
        return self.data.train.shuffled[: self.settings.max_train_rows]

    def identity(self, seed: int) -> list[Any]:
        """List all but the code that decides a seed's result. The number of seeds does not."""
        task = self.data.task
        return [
            [__version__, self.eval_model.info.fingerprint, seed],
            [self.hardware.device.type, self.hardware.precision],
            self.settings.model_dump(exclude={"seeds"}),
            [task.name, task.classes, task.text_columns, task.metrics],
            [self.data.fingerprint(split) for split in self.data.scored],
        ]

    def key(self, seed: int) -> str:
        """Return the hash under which a seed's result is stored."""
        return content_hash(self.identity(seed))

    @cached_property
    def code(self) -> str:
        """The hash of the code that scores this model on this task."""
        kind = self.data.task.kind
        adapters = [kind.adapter] if hasattr(kind, "adapter") else []
        return code_hash([type(self), type(kind), *adapters, *self.eval_model.classes()])

    def stored_result(self, seed: int) -> SeedResult | None:
        try:
            result = read_stored(self._path(seed), SeedResult)
        except UserError:
            return None  # missing or damaged, so it is run again
        if result.code != self.code:
            log.info("%s runs again, because the code has changed since.", self.name(seed))
            return None
        return result

    @cached_property
    def kept(self) -> dict[int, SeedResult]:
        """The seeds that an earlier evaluation finished."""
        found = {seed: self.stored_result(seed) for seed in range(self.distinct_seeds)}
        return {seed: result for seed, result in found.items() if result}

    @property
    def seeds_left(self) -> list[int]:
        """The seeds that have yet to be run."""
        later = range(len(self.results), self.distinct_seeds)
        return [seed for seed in later if seed not in self.kept]

    def work(self) -> float:
        """Estimate the work that is left, in the unit of `seed_work`."""
        return sum(map(self.seed_work, self.seeds_left))

    def run_next(self, progress: EvalProgress) -> None:
        """Add the next seed's result to `results`."""
        seed = len(self.results)
        if seed >= self.distinct_seeds:
            self.results.append(self.results[0].model_copy(update={"seconds": 0.0}))
            return
        if result := self.kept.get(seed):
            note = "kept from before"
        else:
            with without_cudnn_attention():
                result = self.run_seed(seed, progress, self.results)
            write_stored(self._path(seed), result.model_copy(update={"code": self.code}))
            note = f"{result.seconds:.0f} s, {progress.time_left()}"
        self.clean_up(seed)
        scores = " / ".join(f"{split.score:.2f}" for split in result.splits.values())
        log.info("%s: %s (%s)", self.name(seed), scores, note)
        self.results.append(result)

    def clean_up(self, seed: int) -> None:  # noqa: B027
        """Remove what a seed needed only until its result was stored."""

    def name(self, seed: int) -> str:
        return f"{self.data.task.name}, seed {seed + 1} of {self.distinct_seeds}"

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch inside the block, and give the caller its random state back afterwards."""
        with torch.random.fork_rng([self.hardware.device] if self.hardware.is_gpu else []):
            torch.manual_seed(seed)
            yield

    def chars(self, examples: Sequence[Example]) -> int:
        """Count the characters that the model reads in one pass over `examples`."""
        longest = CHARS_PER_TOKEN * self.eval_model.max_length(self.settings)
        longest *= MOST_LENGTHS if self.settings.windows else 1
        return sum(min(longest, 8 + sum(map(len, each.texts))) for each in examples)

    def _path(self, seed: int) -> Path:
        return self.store / f"{self.key(seed)}.json"
