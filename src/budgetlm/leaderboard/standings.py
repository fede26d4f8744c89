"""From runs to standings: a table for each track, and in it a row for each recipe."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import median
from typing import Literal

from budgetlm.analysis import Estimate, difference, noise, prediction_interval
from budgetlm.analysis.measures import LOSS, over_seeds, rank_rows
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
    """The downstream average, or None on a track without evaluations."""
    val_loss: Estimate
    status: Status
    speeds: dict[str, float]
    """The speed of each run's machine relative to the track's typical one, by run id."""
    reference_s_per_token: float
    rank: int | None = None
    """Rows that cannot be told apart share a rank. A row with one seed has none."""

    @property
    def name(self) -> str:
        """The name that most of its runs give the recipe."""
        return commonest_name(self.runs)

    @property
    def hash(self) -> str:
        """The recipe's hash as its first run stored it, so that no later release changes it."""
        return self.runs[0].result.recipe_hash

    @property
    def label(self) -> str:
        return label_of(self.runs)

    @property
    def ranked_on(self) -> Estimate:
        """The downstream average, or the validation loss on a track without evaluations."""
        return self.average or self.val_loss

    @property
    def params(self) -> int:
        return self.runs[0].result.params.total

    @property
    def latency_ms(self) -> float:
        return median(run.result.calibration.latency_ms for run in self.runs)

    @property
    def reference_s(self) -> float:
        """The time that its tokens would take on the track's typical machine."""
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
        """Return the mean over seeds of one of the results' figures."""
        return summarise(self.runs, key).mean

    def task_scores(self) -> dict[str, Estimate]:
        """Estimate each task's score over pretraining seeds, in the order of the tasks' names."""
        scores = over_seeds(
            (run.result.seed, {name: task.score for name, task in run.evaluation.tasks.items()})
            for run in self.runs
            if run.evaluation
        )
        return dict(sorted(scores.items()))


@dataclass(frozen=True)
class Standings:
    """The table of one track."""

    track: Track
    rows: list[BoardRow]
    """The rows, best first, with the provisional ones last."""

    def ties(self, row: BoardRow) -> list[BoardRow]:
        """List the ranked rows that `row` cannot be told from, whichever rank they hold."""
        others = [each for each in self.rows if each is not row and each.rank and row.rank]
        return [
            each
            for each in others
            if difference(row.ranked_on, each.ranked_on).verdict == "cannot tell"
        ]


def standings(runs: Iterable[Submission], reruns: Collection[str] = ()) -> list[Standings]:
    """Build each track's table. `reruns` are the ids of the maintainers' own runs."""
    by_track = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.result.seed, run.result.run_id)):
        by_track[track_of(run)].append(run)
    tracks = sorted(by_track, key=lambda track: track.order)
    return [_table(track, by_track[track], reruns) for track in tracks]


def summarise(runs: Iterable[Submission], key: str) -> Estimate:
    """Estimate the downstream `average`, or a figure of the runs' results, over seeds."""
    return over_seeds(
        (run.result.seed, {key: getattr(run.evaluation if key == "average" else run.result, key)})
        for run in runs
    )[key]


def machine_speeds(runs: Iterable[Submission]) -> dict[str, float]:
    """Return the speed of each run's machine relative to the typical one, by run id."""
    return noise.machine_speeds(
        (run.result.run_id, run.result.precision, run.result.calibration.matmul_flops_per_s)
        for run in runs
    )


def commonest_name(runs: Iterable[Submission]) -> str:
    names = Counter(run.result.recipe_name for run in runs)
    return min(names, key=lambda name: (-names[name], name))


def label_of(runs: Sequence[Submission]) -> str:
    """Return `name@hash`. Anyone can name a recipe anything, so the name never goes alone."""
    return f"{commonest_name(runs)}@{runs[0].result.recipe_hash[:8]}"


def _table(track: Track, runs: Sequence[Submission], reruns: Collection[str]) -> Standings:
    measure: Measure = "average" if track.scoring else "val_loss"
    speeds = machine_speeds(runs)
    by_recipe = defaultdict(list)
    for run in runs:
        by_recipe[present_hash(run.recipe)].append(run)
    rows = [
        BoardRow(
            runs=own,
            average=summarise(own, "average") if track.scoring else None,
            val_loss=summarise(own, LOSS),
            status=_status(own, reruns, measure),
            speeds={run.result.run_id: speeds[run.result.run_id] for run in own},
            reference_s_per_token=_reference_s_per_token(own, speeds),
        )
        for own in by_recipe.values()
    ]
    ranked = rank_rows(sorted(rows, key=lambda row: row.hash), measure, lambda row: row.ranked_on)
    ranked.sort(key=lambda pair: pair[1] or math.inf)  # Provisional rows go last.
    return Standings(track, [replace(row, rank=rank) for row, rank in ranked])


def _reference_s_per_token(runs: Sequence[Submission], speeds: dict[str, float]) -> float:
    """Estimate what a token of one recipe costs on the reference machine, from its runs.

    No Train No Gain (Kaddour et al., arXiv:2307.06440) multiplies a run's iterations by their cost
    on one named machine. We count tokens, because batches grow during a run, and our reference is
    the track's typical machine. A recipe that never ran on one is scaled by its calibration.
    """
    pairs = [(speeds[run.result.run_id], run.result.tokens_per_s) for run in runs]
    typical = [1 / rate for speed, rate in pairs if not noise.is_unusual(speed)]
    return median(typical or [speed / rate for speed, rate in pairs])


def _status(runs: Sequence[Submission], reruns: Collection[str], measure: Measure) -> Status:
    """Call a row reproduced if its reruns did no worse than the submitted seeds predict."""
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
