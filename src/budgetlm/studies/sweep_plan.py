"""A sweep's folder: what is to be run, and what has come of each run."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from budgetlm.clock import Budget, budget_words
from budgetlm.errors import UserError
from budgetlm.io.files import content_hash, read_stored
from budgetlm.io.paths import user_path
from budgetlm.io.text import slug
from budgetlm.recipe.files import Table, merge, override_table
from budgetlm.runs.schema import Result
from budgetlm.spec import Spec, Stored, unstored
from budgetlm.studies.definition import EvalOptions, Tuning

PLAN_FILE = "study.json"
TUNING_CORPUS = "tuning-corpus"
Phase = Literal["train", "evaluate"]


@dataclass(frozen=True)
class Trial:
    """One run of a sweep: a recipe, a budget and a seed."""

    member: str
    budget: Budget
    seed: int
    hash_digits: int = 4
    setting: tuple[str, float] | None = None
    """The tuned key and its value."""
    tunes: bool = False
    """Whether it only serves to choose that value, and is not reported."""

    @property
    def parts(self) -> tuple[str, ...]:
        member = f"{slug(self.member)}-{content_hash(self.member)[: self.hash_digits]}"
        tuned = [slug(f"{self.setting[1]} {self.setting[0]}")] if self.setting else []
        return member.lstrip("-"), slug(words(self.budget)), *tuned, f"seed{self.seed}"

    @property
    def id(self) -> str:
        return "_".join(self.parts)

    def run(self, folder: Path) -> Path:
        """Return the folder of its run, inside the sweep's."""
        return folder.joinpath("tuning" if self.tunes else "runs", *self.parts)

    def __str__(self) -> str:
        tuned = "{}={:g}, ".format(*self.setting) if self.setting else ""
        seed = f"{'tuning ' if self.tunes else ''}seed {self.seed}"
        return f"{self.member}, {words(self.budget)}, {tuned}{seed}"


class Search(Spec):
    """How far the tuning of one recipe under one budget has come."""

    member: str
    budget: Budget
    values: list[int | float]
    """The values that have been or are being tried, in that order."""
    chosen: int | float | None
    """The best of them, once the search has ended."""


class SweepPlan(Stored):
    """The study with its grid and family worked out. It holds local paths."""

    name: str
    description: str
    members: dict[str, dict[str, Any]]
    """The table of each recipe, by name."""
    budgets: list[Budget]
    seeds: list[int]
    evaluations: list[EvalOptions]
    precision: str
    compile: bool | None
    device: str
    machine: str
    """The device's name and threads, or the kind of cluster."""
    tokens_wanted: int
    corpus: str = ""
    fingerprint: str = ""
    task_data: str | None = None
    once: list[str] = Field(default=[])
    """The members that get only the first seed."""
    published: dict[str, float] = Field(default={})
    hash_digits: Annotated[int, unstored(4)] = 4
    """The length of the hash in a member's folder, which alone tells long names apart."""

    tuning: Annotated[Tuning | None, unstored(None)] = None
    searches: Annotated[list[Search], unstored([])] = Field(default=[])

    @field_validator("members")
    @classmethod
    def _have_lengths(cls, members: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """A report reads this one key of a table. The others are checked when a run starts."""
        for model in (table.get("model", {}) for table in members.values()):
            if not (isinstance(model, dict) and type(model.get("length", 1)) is int):
                raise ValueError("a member's model is not a table with a whole length")
        return members

    def trials(self) -> list[Trial]:
        """List the reported trials seed by seed, each seed shuffled, so drift favours no recipe.

        With tuning, a trial has no `setting` until its search has ended, and cannot be run.
        """
        key = self.tuning.key if self.tuning else ""
        chosen = {(s.member, s.budget): (key, s.chosen) for s in self.searches if s.chosen}
        trials = []
        for seed in self.seeds:
            members = [m for m in self.members if seed == self.seeds[0] or m not in self.once]
            turn = [
                Trial(member, budget, seed, self.hash_digits, chosen.get((member, budget)))
                for member in members
                for budget in self.budgets
            ]
            trials += random.Random(seed).sample(turn, len(turn))
        return trials

    def trials_of(self, search: Search, value: float) -> list[Trial]:
        """List the tuning trials of one value."""
        assert self.tuning
        setting = self.tuning.key, value
        return [
            Trial(search.member, search.budget, seed, self.hash_digits, setting, tunes=True)
            for seed in self.tuning.seed_list
        ]

    def tuning_trials(self) -> list[Trial]:
        """List the tuning trials that are known so far, shuffled."""
        trials = [t for s in self.searches for value in s.values for t in self.trials_of(s, value)]
        return random.Random(0).sample(trials, len(trials))

    def trials_to_come(self) -> list[Search]:
        """List a search once for each run whose value it has yet to pick."""
        if not self.tuning:
            return []
        most, seeds = self.tuning.trials, len(self.tuning.seed_list)
        unended = (search for search in self.searches if search.chosen is None)
        return [search for search in unended for _ in range((most - len(search.values)) * seeds)]

    def table_of(self, trial: Trial) -> Table:
        """Return a trial's recipe, whose open keys are not yet sized."""
        table = self.members[trial.member]
        return with_key(table, *trial.setting) if trial.setting else table

    def evaluations_of(self, trial: Trial) -> list[EvalOptions]:
        if self.tuning and trial.tunes:
            return [self.tuning.evaluation] if self.tuning.evaluation else []
        return self.evaluations

    def needs(self, phase: Phase, trial: Trial, record: "TrialResult") -> bool:
        """Say whether a trial still has to go through this phase."""
        if phase == "train" or record.result is None:
            return phase == "train" and record.result is None
        missing = any(each.suite not in record.scores for each in self.evaluations_of(trial))
        return missing and record.result.status == "finished"

    def is_left(self, trial: Trial, record: "TrialResult") -> bool:
        """Say whether a trial has yet to be trained or evaluated."""
        return self.needs("train", trial, record) or self.needs("evaluate", trial, record)


class TrialResult(Stored):
    """What has come of a trial so far."""

    result: Result | None = None
    """The run's result, once training has finished or diverged."""
    shape: dict[str, int] = Field(default={})
    objective: str = ""
    validation_length: int | None = None
    """Older sweeps lack it."""
    peak_memory_bytes: int | None = None
    """The most that was allocated on a GPU, or resident in the whole process on a CPU."""
    scores: dict[str, dict[str, float]] = Field(default={})
    """The downstream scores by suite, then by measure."""
    failure: str | None = None


def with_key(table: Table, key: str, value: float) -> Table:
    """Copy a recipe's table with one key set."""
    return merge(table, override_table({key: value}))


def words(budget: Budget) -> str:
    """Name a budget exactly. Stored sweeps' folders need the separators in a count of tokens."""
    return budget_words(budget.seconds, None) if budget.tokens is None else str(budget)


def is_study(folder: Path) -> bool:
    """Say whether a folder holds a sweep."""
    return (user_path(folder) / PLAN_FILE).is_file()


def read_plan(folder: Path) -> SweepPlan:
    if not is_study(folder):
        raise UserError(f"{folder} has no {PLAN_FILE}. Give the folder that `sweep` wrote.")
    return read_stored(folder / PLAN_FILE, SweepPlan)
