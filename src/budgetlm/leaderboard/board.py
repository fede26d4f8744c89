"""A board's folder, and the checks that need more than one of its files."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field, ValidationError

from budgetlm.errors import UserError
from budgetlm.io.files import content_hash
from budgetlm.io.paths import user_path
from budgetlm.io.text import plain
from budgetlm.io.toml import parse_toml
from budgetlm.leaderboard.changes import harm_to_rows
from budgetlm.leaderboard.checks import examine, examine_reference
from budgetlm.leaderboard.references import Reference
from budgetlm.leaderboard.standings import BoardRow, Standings, row_key, standings
from budgetlm.leaderboard.stored_recipes import present_hash
from budgetlm.leaderboard.submission import Submission, parse, read_bytes, short_cause
from budgetlm.leaderboard.tracks import track_of
from budgetlm.spec import Stored

DEFAULT_BOARD = Path("leaderboard")
RESULTS = "results"
REFERENCES = "references"
RERUNS = "reruns.toml"


class Reruns(Stored):
    """The runs that maintainers made to check a row. A submission cannot claim to be one."""

    run_ids: list[str] = Field(default_factory=list)


class Rejected(UserError):
    """Results failed verification. `problems` has one line for each cause."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n  ".join(["Verification failed.", *problems]))
        self.problems = problems


@dataclass
class Verified:
    """The results that passed verification, and the problems of those that did not."""

    runs: dict[Path, Submission] = field(default_factory=dict)
    """The results that passed, by file."""
    reruns: list[str] = field(default_factory=list)
    """The ids of the runs that maintainers made to check a row."""
    problems: list[str] = field(default_factory=list)
    """One line for each problem. It is empty if all is well."""
    references: dict[Path, Reference] = field(default_factory=dict)
    """The reference lines that passed, by file."""
    peers: list[Submission] = field(default_factory=list)
    """When only some files were checked, the board's other runs in their rows."""

    def report(self, path: Path, cause: object) -> None:
        """Record a problem with a file."""
        self.problems.append(plain(f"{path}: {cause}"))

    def raise_problems(self) -> None:
        """Raise `Rejected` if there is any problem."""
        if self.problems:
            raise Rejected(self.problems)

    def tables(self) -> list[Standings]:
        """Rank the results, with one table for each track, or raise `Rejected`."""
        self.raise_problems()
        return standings(self.runs.values(), self.reruns, self.references.values())

    def rows(self) -> list[tuple[str, BoardRow]]:
        """List the rows that hold the results that passed, each with its table's id."""
        tables = standings([*self.runs.values(), *self.peers], self.reruns)
        return [(table.key.id, row) for table in tables for row in table.rows]


def board_folder(board: Path | str | None) -> Path:
    """Return the board's folder, which need not exist yet."""
    folder = DEFAULT_BOARD if board is None else user_path(board)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --board a folder, which may be new or empty.")
    return folder


def existing_board(board: Path | str | None) -> Path:
    folder = board_folder(board)
    if not folder.is_dir():
        raise UserError(
            f"There is no board at {folder}. Run this at the top of the repository, or name the "
            "board's folder with --board."
        )
    return folder


def result_files(board: Path, folder: str = RESULTS) -> list[Path]:
    """List everything in a folder but hidden files, such as one that is still being written."""
    return sorted((board / folder).glob("[!.]*"))


def verify(
    files: Iterable[Path | str] = (),
    board: Path | str | None = None,
    base: Path | str | None = None,
) -> Verified:
    """Check `files`, or with none the whole board. `problems` is empty if all is well.

    `base` is the board before a proposed change. The change may then only add files, and may
    neither rename a row nor clear its warnings.
    """
    paths = list({Path(file).absolute(): Path(file) for file in files}.values())
    folder = board_folder(board) if paths and board is None else existing_board(board)
    verified = Verified()
    subfolders = folder / RESULTS, folder / REFERENCES
    if paths:
        _check_named(paths, folder, verified)
    elif folder.is_symlink() and base is not None:
        verified.report(folder, "It is a link. A proposed board must be a folder.")
    elif wrong := [each for each in subfolders if each.is_symlink() or each.is_file()]:
        verified.report(wrong[0], "It must be a folder.")
    else:
        _check_board(folder, verified)
    if base is not None:
        _check_only_added(existing_board(base), folder, verified)
        if not verified.problems:
            _check_rows_kept(existing_board(base), folder, verified)
    return verified


def identities(run: Submission) -> list[str]:
    """Return a run's id, and a hash of its measurements that survives a new id and seed."""
    result = run.result
    return [f"id {result.run_id}", content_hash([result.train_s, result.tokens, result.val_loss])]


def known_runs(board: Path, leaving_out: Iterable[Path] = ()) -> dict[str, Path]:
    """Map each identity on the board to its file, skipping files that are broken."""
    return {key: path for path, run in _parsed(board, leaving_out) for key in identities(run)}


def row_peers(
    board: Path, runs: Collection[Submission], leaving_out: Iterable[Path] = ()
) -> list[Submission]:
    """List the board's valid runs that share a row with any of `runs`."""
    tracks, rows, found = set(map(track_of, runs)), set(map(row_key, runs)), Verified()
    hashes = {present_hash(run.recipe) for run in runs}
    for path, run in _parsed(board, leaving_out):
        with suppress(UserError):  # A broken recipe is in no row.
            if track_of(run) in tracks and present_hash(run.recipe) in hashes:
                check_files([path], {}, found)
    return [run for run in found.runs.values() if row_key(run) in rows]


def _parsed(board: Path, leaving_out: Iterable[Path]) -> Iterator[tuple[Path, Submission]]:
    skipped = {path.resolve() for path in leaving_out}
    for path in result_files(board):
        if not path.is_symlink() and path.resolve() not in skipped:
            with suppress(UserError):
                yield path, parse(read_bytes(path))[0]


def duplicate_of(path: Path) -> str:
    return f"It is a duplicate of the run in {path}. Each run is submitted once."


def check_files(paths: Iterable[Path], known: dict[str, Path], verified: Verified) -> None:
    """Check each file, and that it repeats no known or earlier run. Record it in `verified`."""
    for path in paths:
        try:
            run, causes = examine(read_bytes(path))
        except UserError as error:
            verified.report(path, error)
            continue
        twins = [known[identity] for identity in identities(run) if identity in known]
        causes += map(duplicate_of, twins[:1])
        known = dict.fromkeys(identities(run), path) | known
        for cause in causes:
            verified.report(path, cause)
        if not causes:
            verified.runs[path] = run


def check_references(paths: Iterable[Path], verified: Verified) -> None:
    """Check each file, and that it repeats none in `verified`, where it is then recorded."""
    for path in paths:
        try:
            reference, causes = examine_reference(read_bytes(path))
        except UserError as error:
            verified.report(path, error)
            continue
        for twin, other in verified.references.items():
            if other.identity == reference.identity:
                causes.append(f"It is a duplicate of {twin}: the same model, scored the same way.")
        for cause in causes:
            verified.report(path, cause)
        if not causes:
            verified.references[path] = reference


def _check_named(paths: list[Path], board: Path, verified: Verified) -> None:
    references = [path for path in paths if path.absolute().parent.name == REFERENCES]
    check_references(references, verified)
    results = [path for path in paths if path not in references]
    check_files(results, known_runs(board, leaving_out=paths), verified)
    verified.peers = row_peers(board, verified.runs.values(), leaving_out=paths)
    with suppress(UserError):  # It is not among the files to check.
        verified.reruns = _read_reruns(board)


def _json_files(board: Path, folder: str, verified: Verified) -> list[Path]:
    paths = result_files(board, folder)
    for stray in (path for path in paths if path.suffix != ".json"):
        verified.report(stray, f"Only .json files belong in {folder}/.")
    return [path for path in paths if path.suffix == ".json"]


def _check_board(board: Path, verified: Verified) -> None:
    check_files(_json_files(board, RESULTS, verified), {}, verified)
    check_references(_json_files(board, REFERENCES, verified), verified)
    try:
        verified.reruns = _read_reruns(board)
    except UserError as error:
        verified.report(board / RERUNS, error)
    present = {run.result.run_id for run in verified.runs.values()}
    for missing in sorted(set(verified.reruns) - present):
        verified.report(board / RERUNS, f"No valid result has the run id {missing}.")


def _read_reruns(board: Path) -> list[str]:
    path = board / RERUNS
    if not path.exists() and not path.is_symlink():
        return []
    try:
        return Reruns.model_validate(parse_toml(read_bytes(path).decode("utf-8-sig"))).run_ids
    except ValidationError as error:
        raise UserError(f"It does not fit the schema ({short_cause(error, Reruns)}).") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"It is not valid TOML ({error}).") from None


def _check_only_added(base: Path, board: Path, verified: Verified) -> None:
    for before in result_files(base) + result_files(base, REFERENCES):
        after = board / before.relative_to(base)
        if not after.exists():
            verified.report(after, "It was deleted or renamed. Only a maintainer may do that.")
        elif not _same_bytes(before, after):
            verified.report(after, "It was edited. Only a maintainer may change a merged result.")
    try:
        unchanged = set(_read_reruns(base)) == set(_read_reruns(board))
    except UserError:
        unchanged = False
    if not unchanged:
        verified.report(board / RERUNS, "It was edited. Only a maintainer may record a rerun.")


def _check_rows_kept(base: Path, board: Path, verified: Verified) -> None:
    before, after = (verify(board=each) for each in (base, board))
    for cause in harm_to_rows(*(standings(v.runs.values(), v.reruns) for v in (before, after))):
        verified.report(board, cause)


def _same_bytes(before: Path, after: Path) -> bool:
    try:
        return read_bytes(before) == read_bytes(after)
    except UserError:
        return False
