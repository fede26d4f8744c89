"""From runs to standings: a table for each track, and in it a row for each recipe."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import median
from typing import Literal

from budgetlm.analysis import (
    Estimate,
    difference,
    estimate,
    mean_by_seed,
    prediction_interval,
    shared_ranks,
)
from budgetlm.leaderboard import noise
from budgetlm.leaderboard.stored_recipes import present_hash
from budgetlm.leaderboard.submission import Submission
from budgetlm.leaderboard.tracks import Track, track_of

Measure = Literal["average", "val_loss"]
Status = Literal["self-reported", "reproduced", "not reproduced"]


@dataclass(frozen=True)
class BoardRow:
    """One resolved recipe over its pretraining seeds."""

    runs: list[Submission]
    average: Estimate | None
    val_loss: Estimate
    status: Status
    speeds: dict[str, float]
    """Each run's machine against the track's typical one, by run id."""
    reference_s_per_token: float
    rank: int | None = None

    @property
    def name(self) -> str:
        return commonest_name(self.runs)

    @property
    def hash(self) -> str:
        """As its first run stored it, so that no later release changes it."""
        return self.runs[0].result.recipe_hash

    @property
    def label(self) -> str:
        return label_of(self.runs)

    @property
    def ranked_on(self) -> Estimate:
        return self.average or self.val_loss

    @property
    def params(self) -> int:
        return self.runs[0].result.params.total

    @property
    def latency_ms(self) -> float:
        return median(run.result.calibration.latency_ms for run in self.runs)

    @property
    def reference_s(self) -> float:
        return self.typical("tokens") * self.reference_s_per_token

    @property
    def flags(self) -> list[str]:
        flags = ["provisional"] if self.val_loss.seeds == 1 else []
        if min(self.speeds.values()) < noise.SLOW:
            flags.append("slow machine")
        if max(self.speeds.values()) > noise.FAST:
            flags.append("fast machine")
        return flags

    @property
    def next_seed(self) -> int:
        """The lowest seed that the row lacks."""
        used = {run.result.seed for run in self.runs}
        return next(seed for seed in count() if seed not in used)

    def typical(self, key: Literal["tokens", "steps", "tokens_per_s"]) -> float:
        return estimate(mean_by_seed(_observed(self.runs, key))).mean

    def task_scores(self) -> dict[str, Estimate]:
        scores = defaultdict(list)
        for run in self.runs:
            for name, task in run.evaluation.tasks.items() if run.evaluation else ():
                scores[name].append((run.result.seed, task.score))
        return {name: estimate(mean_by_seed(scores[name])) for name in sorted(scores)}


@dataclass(frozen=True)
class Standings:
    track: Track
    rows: list[BoardRow]
    """Best first, and provisional rows last."""

    def ties(self, row: BoardRow) -> list[BoardRow]:
        """The ranked rows that `row` cannot be told from, whichever rank they hold."""
        others = [each for each in self.rows if each is not row and each.rank and row.rank]
        return [
            each
            for each in others
            if difference(row.ranked_on, each.ranked_on).verdict == "cannot tell"
        ]


def standings(runs: Iterable[Submission], reruns: Collection[str] = ()) -> list[Standings]:
    """`reruns` are the ids of the runs that the board's maintainers made themselves."""
    by_track = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.result.seed, run.result.run_id)):
        by_track[track_of(run)].append(run)
    tracks = sorted(by_track, key=lambda track: track.order)
    return [_table(track, by_track[track], reruns) for track in tracks]


def summarise(runs: Iterable[Submission], measure: Measure) -> Estimate:
    return estimate(mean_by_seed(_observed(runs, measure)))


def commonest_name(runs: Iterable[Submission]) -> str:
    names = Counter(run.result.recipe_name for run in runs)
    return min(names, key=lambda name: (-names[name], name))


def label_of(runs: Sequence[Submission]) -> str:
    """Anyone can name a recipe anything, so the hash goes wherever the name does."""
    return f"{commonest_name(runs)}@{runs[0].result.recipe_hash[:8]}"


def _observed(runs: Iterable[Submission], key: str) -> list[tuple[int, float]]:
    return [
        (run.result.seed, getattr(run.evaluation if key == "average" else run.result, key))
        for run in runs
    ]


def _table(track: Track, runs: Sequence[Submission], reruns: Collection[str]) -> Standings:
    scored = track.scoring is not None
    speeds = noise.machine_speeds([run.result for run in runs])
    by_recipe = defaultdict(list)
    for run in runs:
        by_recipe[present_hash(run.recipe)].append(run)
    rows = [
        BoardRow(
            runs=own,
            average=summarise(own, "average") if scored else None,
            val_loss=summarise(own, "val_loss"),
            status=_status(own, reruns, "average" if scored else "val_loss"),
            speeds={run.result.run_id: speeds[run.result.run_id] for run in own},
            reference_s_per_token=noise.reference_s_per_token([run.result for run in own], speeds),
        )
        for own in by_recipe.values()
    ]
    ranks = shared_ranks([row.ranked_on for row in rows], higher_is_better=scored)
    rows = [replace(row, rank=rank) for row, rank in zip(rows, ranks, strict=True)]
    sign = -1 if scored else 1
    rows.sort(key=lambda row: (row.rank is None, sign * row.ranked_on.mean, row.rank, row.hash))
    return Standings(track, rows)


def _status(runs: Sequence[Submission], reruns: Collection[str], measure: Measure) -> Status:
    """Reproduced means that the reruns did no worse than the submitted seeds predict."""
    repeated = [run for run in runs if run.result.run_id in reruns]
    claimed = [run for run in runs if run.result.run_id not in reruns]
    if not repeated or not claimed:
        return "self-reported"
    found = summarise(repeated, measure)
    expected = prediction_interval(summarise(claimed, measure), found.seeds)
    if expected is None:
        return "self-reported"
    held = found.mean >= expected[0] if measure == "average" else found.mean <= expected[1]
    return "reproduced" if held else "not reproduced"
