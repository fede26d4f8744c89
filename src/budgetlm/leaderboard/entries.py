"""Putting a finished run, or a reference line, on a board."""

import logging
from dataclasses import dataclass
from pathlib import Path

from budgetlm.errors import UserError
from budgetlm.evaluation.results import OWN, Evaluation, read_evaluations
from budgetlm.io.files import read_stored, write_text
from budgetlm.io.paths import user_path
from budgetlm.io.text import plain, slug
from budgetlm.leaderboard import official
from budgetlm.leaderboard.board import (
    REFERENCES,
    RESULTS,
    Rejected,
    Verified,
    board_folder,
    check_references,
    duplicate_of,
    identities,
    known_runs,
    result_files,
    row_peers,
)
from budgetlm.leaderboard.checks import examine, examine_reference
from budgetlm.leaderboard.references import Reference, reference_name
from budgetlm.leaderboard.standings import billing, founder_of, label_of
from budgetlm.leaderboard.submission import Sealed, Submission, from_run, publishable
from budgetlm.leaderboard.table_keys import TableKey, table_key
from budgetlm.leaderboard.tracks import Track, scoring_of, track_of
from budgetlm.runs import Run, load_run

log = logging.getLogger(__name__)

_PUBLISH = "To publish it, commit that file alone and open a pull request."


@dataclass(frozen=True)
class Added:
    """The file that `add` wrote, and the table that the run entered."""

    file: Path
    track: Track
    table: TableKey
    replaced: bool
    """Whether the run was there already, perhaps with another evaluation."""
    evaluation: Evaluation | None
    """The evaluation that the file holds."""
    row: str
    """The row that the run is in, as `name@hash`."""

    def summary(self) -> str:
        """Describe the entry and the next step, for the terminal."""
        lines = [
            f"{'Updated' if self.replaced else 'Added'} {self.file}",
            f"Evaluation: {_described(self.evaluation)}",
            f"Row: {self.row}",
            f"Track {official.track_id(self.track)}: {self.table.title}",
        ]
        if reasons := official.departures(self.track):
            lines.append(f"It is an unofficial one: {'; '.join(reasons)}.")
        elif self.table.retired:
            lines.append(f"It is retired, so the row is in the archive. {self.table.retired}")
        if reasons or self.table.retired:
            lines.append("`budgetlm leaderboard tracks` shows how to enter an official one.")
        if self.table.warm:
            lines.append("A warm compile cache saved the run time, so it is ranked apart.")
            lines.append(f"To avoid that, put {official.COLD_CACHE} before `budgetlm train`.")
        return "\n".join(map(plain, [*lines, _PUBLISH]))


@dataclass(frozen=True)
class AddedReference:
    """The file that `add_reference` wrote."""

    file: Path
    replaced: bool
    """Whether that model was there already, scored in the same way."""
    evaluation: Evaluation

    @property
    def tracks(self) -> list[str]:
        """The ids of the official tracks whose tables show the line."""
        scoring = scoring_of(self.evaluation)
        return [t.id for t in official.official_tracks() if not any(t.scoring_departures(scoring))]

    def summary(self) -> str:
        """Describe the line and the next step, for the terminal."""
        where = f"It is shown on {', '.join(self.tracks)}."
        if not self.tracks:
            where = (
                "No official track scores in this way. `budgetlm leaderboard tracks` shows each "
                "one's `eval` command."
            )
        lines = [
            f"{'Updated' if self.replaced else 'Added'} {self.file}",
            f"Reference {reference_name(self.evaluation)}: {_described(self.evaluation)}",
        ]
        return "\n".join(map(plain, [*lines, where, _PUBLISH]))


def add(
    run_folder: Path | str,
    board: Path | str | None = None,
    evaluation: Evaluation | Path | str | None = None,
) -> Added:
    """Verify a run and write its file into the board's `results/`, or raise `Rejected`.

    `evaluation` is one of the run's evaluations, or its file. By default it is the newest,
    preferring one that enters an official track. One on a table of your own is never taken.
    """
    folder = board_folder(board)
    run = load_run(Path(run_folder))
    submission = from_run(run, _public(evaluation)) if evaluation else _best_entry(run)
    _, faults = examine(_as_json(submission).encode())

    known = known_runs(folder)
    own_id, measurements = identities(submission)
    file = known.get(own_id) or folder / RESULTS / _file_name(submission)
    if known.get(measurements, file) != file:
        faults.append(duplicate_of(known[measurements]))
    if faults:
        raise Rejected([plain(f"{run_folder}: {fault}") for fault in faults])
    founder = founder_of(row_peers(folder, [submission]) or [submission])
    _write(file, submission.sealed(joins_row=billing(founder) != billing(submission)))
    table, row = table_key(submission), label_of([founder])
    return Added(file, table.track, table, own_id in known, submission.evaluation, row)


def add_reference(
    evaluation: Evaluation | Path | str, board: Path | str | None = None
) -> AddedReference:
    """Verify an untrained or public model's evaluation, and write it into `references/`.

    It becomes an unranked line of every table that is scored in the same way. `evaluation` is what
    `evaluate` returned, or the file that it wrote. If it is faulty, `Rejected` is raised.
    """
    folder, scores = board_folder(board), publishable(_public(evaluation))
    reference = Reference(evaluation=scores, checksum="").sealed()
    if faults := examine_reference(_as_json(reference).encode())[1]:
        raise Rejected([plain(f"{scores.model.name}: {fault}") for fault in faults])
    known = Verified()
    check_references(result_files(folder, REFERENCES), known)
    twins = [path for path, each in known.references.items() if each.identity == reference.identity]
    name = _slugs(reference_name(scores), scores.suite, reference.identity[:12])
    file = twins[0] if twins else folder / REFERENCES / name
    _write(file, reference)
    return AddedReference(file, bool(twins), scores)


def submit(
    run_folder: Path | str,
    board: Path | str | None = None,
    evaluation: Evaluation | Path | str | None = None,
) -> Path:
    """Call `add`, log the track and the next step, and return the file that was written."""
    added = add(run_folder, board, evaluation)
    log.info("%s", added.summary())
    return added.file


def _public(evaluation: Evaluation | Path | str) -> Evaluation:
    if isinstance(evaluation, Path | str):
        evaluation = read_stored(user_path(evaluation), Evaluation)
    if evaluation.suite == OWN:
        raise UserError(
            "That evaluation is on a table of your own, whose name and labels are never "
            "published. Choose one on a suite, such as glue or small."
        )
    # What `evaluate` returns also holds local paths.
    return Evaluation(**evaluation.model_dump(include=set(Evaluation.model_fields)))


def _best_entry(run: Run) -> Submission:
    def merit(entry: Submission) -> tuple[bool, bool, bool]:
        scored = entry.evaluation is not None and entry.evaluation.average is not None
        entered = official.official_track(track_of(entry))
        return scored, entered is not None, entered is not None and not entered.retired

    public = [each for each in read_evaluations(run.folder) if each.suite != OWN]
    newest_first = [from_run(run, each) for each in reversed(public)]
    return max(newest_first or [from_run(run, None)], key=merit)


def _described(evaluation: Evaluation | None) -> str:
    if evaluation is None:
        return "none, since the run has no scores on a suite. A table of your own is never taken."
    protocol = evaluation.protocol
    changed = "".join(
        f", {key}={getattr(protocol.settings, key, None)}" for key in protocol.overridden
    )
    return (
        f"{', '.join(evaluation.tasks)} of {evaluation.suite}, protocol {protocol.name} "
        f"v{protocol.version}{changed}, average {evaluation.average:.2f}"
    )


def _as_json(content: Sealed) -> str:
    return content.model_dump_json(indent=1) + "\n"


def _write(file: Path, content: Sealed) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, _as_json(content))


def _file_name(run: Submission) -> str:
    result = run.result
    return _slugs(
        result.recipe_name, track_of(run).budget, f"seed{result.seed}", result.run_id[:12]
    )


def _slugs(*parts: str) -> str:
    return "-".join(filter(None, map(slug, parts))) + ".json"
