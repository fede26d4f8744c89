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
from budgetlm.cli.arguments import checked
from budgetlm.errors import UserError, explain_os_error
from budgetlm.io.terminal import messages_shown

app = typer.Typer(
    help="Train the best BERT-style encoder that a fixed time on one device allows.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(checked(training.train, own_signals=True))
app.command()(checked(training.resume, own_signals=True))
app.command()(checked(training.finish, own_signals=True))
app.command()(checked(monitoring.status))
app.command()(checked(monitoring.report))
app.command()(checked(monitoring.doctor))
app.command()(checked(planning.plan))
app.command()(checked(bench.bench))
app.command()(checked(data.prepare))
app.command()(checked(recipes.recipes))
app.command()(checked(inference.fill))
app.command()(checked(inference.loss))
app.command("eval")(checked(evaluation.evaluate, own_signals=True))
app.command()(checked(evaluation.predict))
app.command()(checked(export.export))
app.command()(checked(studies.match))
app.command()(checked(studies.sweep))
app.command()(checked(leaderboard.compare))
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
        message = explain_os_error(error) if isinstance(error, OSError) else error
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
