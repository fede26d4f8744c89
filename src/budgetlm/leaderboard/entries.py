"""Putting a finished run on a board."""

import logging
from dataclasses import dataclass
from pathlib import Path

from budgetlm.evaluation.results import Evaluation, read_evaluations
from budgetlm.io.files import read_stored, write_text
from budgetlm.io.text import plain, slug
from budgetlm.leaderboard.board import (
    RESULTS,
    Rejected,
    board_folder,
    duplicate_of,
    identities,
    known_runs,
)
from budgetlm.leaderboard.checks import examine
from budgetlm.leaderboard.official import departures, official_track, track_id, track_title
from budgetlm.leaderboard.submission import Submission, from_run
from budgetlm.leaderboard.tracks import Track, track_of
from budgetlm.runs import Run, load_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Added:
    """The file that `add` wrote, and the track that the run entered."""

    file: Path
    track: Track
    replaced: bool
    """Whether the run was there already, perhaps with another evaluation."""

    def summary(self) -> str:
        """Describe the entry and the next step, for the terminal."""
        lines = [
            f"{'Updated' if self.replaced else 'Added'} {self.file}",
            f"Track {track_id(self.track)}: {track_title(self.track)}",
        ]
        if reasons := departures(self.track):
            lines.append(f"It is an unofficial one: {'; '.join(reasons)}.")
            lines.append("`budgetlm leaderboard tracks` shows how to enter one.")
        lines.append("To publish it, commit that file alone and open a pull request.")
        return "\n".join(map(plain, lines))


def add(
    run_folder: Path | str,
    board: Path | str | None = None,
    evaluation: Evaluation | Path | str | None = None,
) -> Added:
    """Verify a run and write its file into the board's `results/`, or raise `Rejected`.

    `evaluation` is one of the run's evaluations, or its file. By default it is the newest,
    preferring one that enters an official track.
    """
    folder = board_folder(board)
    run = load_run(Path(run_folder))
    if isinstance(evaluation, Path | str):
        evaluation = read_stored(Path(evaluation).expanduser(), Evaluation)
    submission = from_run(run, evaluation) if evaluation else _best_entry(run)
    text = submission.model_dump_json(indent=1) + "\n"
    _, faults = examine(text.encode())

    known = known_runs(folder)
    own_id, measurements = identities(submission)
    file = known.get(own_id) or folder / RESULTS / _file_name(submission)
    if known.get(measurements, file) != file:
        faults.append(duplicate_of(known[measurements]))
    if faults:
        raise Rejected([plain(f"{run_folder}: {fault}") for fault in faults])
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, text)
    return Added(file, track_of(submission), replaced=own_id in known)


def submit(
    run_folder: Path | str,
    board: Path | str | None = None,
    evaluation: Evaluation | Path | str | None = None,
) -> Path:
    """Call `add`, log the track and the next step, and return the file that was written."""
    added = add(run_folder, board, evaluation)
    log.info("%s", added.summary())
    return added.file


def _best_entry(run: Run) -> Submission:
    def merit(entry: Submission) -> tuple[bool, bool]:
        scored = entry.evaluation is not None and entry.evaluation.average is not None
        return scored, official_track(track_of(entry)) is not None

    newest_first = [from_run(run, each) for each in reversed(read_evaluations(run.folder))]
    return max(newest_first or [from_run(run, None)], key=merit)


def _file_name(run: Submission) -> str:
    result = run.result
    parts = result.recipe_name, track_of(run).budget, f"seed{result.seed}", result.run_id[:12]
    return "-".join(filter(None, map(slug, parts))) + ".json"
