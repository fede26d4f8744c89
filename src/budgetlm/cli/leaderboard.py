"""The `leaderboard` commands, and `compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgetlm.cli.arguments import checked
from budgetlm.cli.common import Json, print_json

if TYPE_CHECKING:
    from budgetlm.leaderboard.comparison import MeasureComparison

app = typer.Typer(
    help="Add runs to the leaderboard, verify it and build its tables.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Board = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The board's folder (default: leaderboard).")
]


@app.command()
@checked
def tracks(as_json: Json = False) -> None:
    """Show the official tracks and the commands that enter them."""
    from budgetlm import leaderboard

    listed = leaderboard.official_tracks()
    if as_json:
        print_json(
            {
                "tracks": [
                    {"id": t.id, "summary": t.summary, "commands": t.commands()} for t in listed
                ]
            }
        )
        return
    print("\n\n".join("\n  ".join([f"{t.id}: {t.summary}", *t.commands()]) for t in listed))


@app.command()
@checked
def add(
    run_folder: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")],
    board: Board = None,
    evaluation: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A file in RUN/evaluations (default: the newest on a suite, preferring an "
            "official track's).",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Verify a run and write its result file, as `eval --submit` does."""
    from budgetlm import leaderboard
    from budgetlm.leaderboard.official import track_id

    with _problems_as_json(as_json):
        added = leaderboard.add(run_folder, board, evaluation)
    if as_json:
        facts = {"file": str(added.file), "track": track_id(added.track), "row": added.row}
        taken = added.evaluation and added.evaluation.model_dump(mode="json")
        print_json({"problems": [], **facts, "replaced": added.replaced, "evaluation": taken})
    else:
        print(added.summary())


@app.command()
@checked
def add_reference(
    evaluation: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The result that `eval` wrote for an untrained or public model."
        ),
    ],
    board: Board = None,
    as_json: Json = False,
) -> None:
    """Add an unranked line to every table that is scored in the same way."""
    from budgetlm import leaderboard

    with _problems_as_json(as_json):
        added = leaderboard.add_reference(evaluation, board)
    if as_json:
        facts = {"file": str(added.file), "tracks": added.tracks, "replaced": added.replaced}
        print_json({"problems": [], **facts})
    else:
        print(added.summary())


@app.command()
@checked
def verify(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Result files (default: the whole board)."),
    ] = None,
    board: Board = None,
    base: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The board before a change, which may then only add to it."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check results as data, and show their rows' seeds. Exits with 2 if any has a problem."""
    from budgetlm import leaderboard
    from budgetlm.io.text import counted, plain
    from budgetlm.leaderboard.columns import seeds_text

    with _problems_as_json(as_json):
        verified = leaderboard.verify(files or (), board, base)
        verified.raise_problems()
    rows, results, references = verified.rows(), len(verified.runs), len(verified.references)
    if as_json:
        facts = [
            {"track": track, "row": row.label, "seeds": row.seeds, "flags": row.flags}
            for track, row in rows
        ]
        print_json({"problems": [], "results": results, "references": references, "rows": facts})
        return
    for track, row in rows:
        flags = f" ({', '.join(row.flags)})" if row.flags else ""
        print(plain(f"{track}  {row.label}  seeds: {seeds_text(row.seeds)}{flags}"))
    also = f" and {counted(references, 'reference')}" if references else ""
    print(f"Verified {counted(results, 'result')}{also}: no problems.")


@app.command()
@checked
def build(board: Board = None, as_json: Json = False) -> None:
    """Verify the board, then write its README, page and CSV."""
    from budgetlm import leaderboard
    from budgetlm.io.text import counted

    with _problems_as_json(as_json):
        built = leaderboard.build(board)
    files, rows = list(map(str, built.files)), sum(len(table.rows) for table in built.tables)
    if as_json:
        print_json({"problems": [], "files": files, "tracks": len(built.tables), "rows": rows})
    else:
        size = f"{counted(rows, 'row')} on {counted(len(built.tables), 'track')}"
        print(f"Wrote {size}: {', '.join(files)}")


def compare(
    a: Annotated[str, typer.Argument(help="A run, a result file, a folder of either, or a row.")],
    b: Annotated[
        str, typer.Argument(help="The recipe to beat, given in any of the ways that A is.")
    ],
    board: Board = None,
    track: Annotated[
        str | None, typer.Option(help="A track's id, or its start, for rows that are on several.")
    ] = None,
    measure: Annotated[
        str | None, typer.Option(help="average or val_loss (default: average, if evaluated).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether A really beats B on the same budget."""
    from budgetlm import leaderboard

    found = leaderboard.compare(a, b, board=board, track=track, measure=measure)
    if as_json:
        print_json(found)
        return
    print(f"Track {found.track}: {found.track_title}")
    _print_measure(found, "Verdict")
    if found.val_loss:
        _print_measure(found.val_loss, "On this proxy")
    for note in found.notes:
        print(f"Note: {note}")


def _print_measure(found: "MeasureComparison", lead: str) -> None:
    from budgetlm.analysis.measures import with_margin
    from budgetlm.io.text import counted

    title, digits = {
        "average": ("Downstream average (higher is better)", 2),
        "val_loss": ("Validation loss (lower is better)", 3),
    }[found.measure]
    a, b = found.rows
    width = max(len(a.name), len(b.name))
    print(f"\n{title}")
    for letter, side in zip("AB", found.rows, strict=True):
        value = with_margin(side.mean, side.ci, digits)
        print(f"  {letter}  {side.name:<{width}}  {value}  ({counted(side.seeds, 'seed')})")
    if not found.comparable:
        print("No verdict: these two losses measure different things.")
        return
    span = "no interval from one seed"
    if found.ci:
        span = f"95% interval {found.ci[0]:+.{digits}f} to {found.ci[1]:+.{digits}f}"
    if found.paired:
        span += ", paired by seed"
    print(f"  A - B = {found.difference:+.{digits}f} ({span})")

    if found.verdict != "cannot tell":
        print(f"{lead}: A is {found.verdict}.")
    elif a.more_seeds is None:
        print(f"{lead}: cannot tell, and a gap this small would need over 1,000 seeds.")
    else:
        more = f"{counted(a.more_seeds, 'more seed')} of A and {b.more_seeds} of B"
        advice = f"About {more} should settle it" if found.ci else f"Start with {more}"
        print(f"{lead}: cannot tell. {advice}.")


@contextmanager
def _problems_as_json(as_json: bool) -> Iterator[None]:
    """Print a rejection as JSON too, before it ends the command as any mistake does."""
    from budgetlm.leaderboard import Rejected

    try:
        yield
    except Rejected as error:
        if as_json:
            print_json({"problems": error.problems})
        raise
