"""The `budgetlm` command. Its modules parse and print, and import the library lazily."""

import io
import os
import sys
from typing import Annotated

import typer

from budgetlm import __version__
from budgetlm.cli import (
    bench,
    data,
    evaluation,
    export,
    inference,
    leaderboard,
    monitoring,
    planning,
    recipes,
    studies,
    training,
)
from budgetlm.errors import UserError
from budgetlm.io.terminal import messages_shown

app = typer.Typer(
    help="Train the best BERT-style encoder that a fixed time on one device allows.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(training.train)
app.command()(training.resume)
app.command()(training.finish)
app.command()(monitoring.status)
app.command()(monitoring.report)
app.command()(monitoring.doctor)
app.command()(planning.plan)
app.command()(bench.bench)
app.command()(data.prepare)
app.command()(recipes.recipes)
app.command()(inference.fill)
app.command()(inference.loss)
app.command("eval")(evaluation.evaluate)
app.command()(evaluation.predict)
app.command()(export.export)
app.command()(studies.match)
app.command()(studies.sweep)
app.command()(leaderboard.compare)
app.add_typer(leaderboard.app, name="leaderboard")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"budgetlm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    context.with_resource(messages_shown())
    if context.invoked_subcommand != "bench":  # whose peers must keep torch's own setting
        _spin_briefly()


def _spin_briefly() -> None:
    """Keep torch's waiting threads from holding a core that another program needs.

    They spin 300,000 times by default, and read this when torch is imported.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does
    try:
        app(prog_name="budgetlm")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
