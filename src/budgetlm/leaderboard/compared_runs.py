"""Read a side of `compare`: a run, a result file, a folder of either, or a board's row."""

from collections.abc import Iterator
from pathlib import Path

from budgetlm.errors import UserError, suggest
from budgetlm.evaluation.results import read_evaluations
from budgetlm.io.paths import user_path
from budgetlm.io.text import plain
from budgetlm.leaderboard.board import Verified, board_folder, check_files, verify
from budgetlm.leaderboard.standings import BoardRow
from budgetlm.leaderboard.submission import Submission, from_run
from budgetlm.runs import is_run, load_run

Versions = list[Submission]
"""One run with each of its evaluations, newest first, and last with none."""


def read_side(name: Path | str, board: Path | str | None) -> tuple[list[Versions], bool]:
    """Return a side's runs, and whether they came from the board and so may span its tracks."""
    path = user_path(name)
    if not path.exists():
        return [_versions(run) for run in _board_runs(str(name), board)], True
    if folders := list(_run_folders(path)):
        # A copy of a run is no second run.
        return list({run[0].result.run_id: run for run in map(_read_run, folders)}.values()), False
    files = [path] if path.is_file() else sorted(path.glob("[!.]*.json"))
    if not files:
        raise UserError(
            f"{path} holds no runs. Give a folder that `train --out` wrote, or its parent."
        )
    verified = Verified()
    check_files(files, {}, verified)
    verified.raise_problems()
    return [_versions(run) for run in verified.runs.values()], False


def _run_folders(path: Path, levels: int = 4) -> Iterator[Path]:
    if path.is_dir() and is_run(path):
        yield path
    elif path.is_dir() and levels:
        for child in sorted(path.glob("[!.]*")):
            yield from _run_folders(child, levels - 1)


def _read_run(folder: Path) -> Versions:
    run = load_run(folder)
    if run.result.status != "finished":
        raise UserError(
            f"{folder} is unfinished ({run.result.status}). Finish it, or move it out of the "
            "comparison and say so: leaving out failures flatters a recipe."
        )
    if run.result.ended_early:
        raise UserError(
            f"{folder} ended early (`budgetlm finish`), so it did not spend its budget. Move it "
            "out of the comparison."
        )
    scored = [each for each in reversed(read_evaluations(folder)) if each.average is not None]
    return [from_run(run, evaluation) for evaluation in (*scored, None)]


def _versions(run: Submission) -> Versions:
    return [run, run.model_copy(update={"evaluation": None})]


def _board_runs(name: str, board: Path | str | None) -> list[Submission]:
    folder = board_folder(board)
    if not folder.is_dir():
        raise UserError(
            f"{name} is no file or folder, and there is no board at {folder} to find such a row "
            "on. Check the path, or give --board."
        )
    rows = [row for table in verify(board=folder).tables() for row in table.rows]
    runs = [run for row in rows if _is_called(row, name) for run in row.runs]
    if not runs:
        hint = suggest(name, {row.name for row in rows}) if rows else "The board is empty."
        raise UserError(plain(f"{name} is no file, folder or row of {folder}. {hint}"))
    return runs


def _is_called(row: BoardRow, name: str) -> bool:
    """Say whether `name` is the row's name, or `name@` and the start of its hash."""
    called, at, start = name.rpartition("@")
    hashes = (run.result.recipe_hash for run in row.runs)
    by_hash = bool(at) and called in ("", row.name) and any(h.startswith(start) for h in hashes)
    return name == row.name or by_hash
