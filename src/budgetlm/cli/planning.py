"""The `plan` command."""

from pathlib import Path
from typing import Annotated

import typer

from budgetlm.cli.common import Device, Hours, Json, Minutes, Overrides, Seconds, Tokens, print_json
from budgetlm.clock import Budget
from budgetlm.io.text import compact, duration, in_full, plain


def plan(
    hours: Hours = None,
    minutes: Minutes = None,
    seconds: Seconds = None,
    tokens: Tokens = None,
    gpu: Annotated[
        str | None, typer.Option(help="Plan for a GPU such as rtx4090, not for this machine.")
    ] = None,
    recipe: Annotated[str, typer.Option(help="A shipped recipe, a file or a run.")] = "default",
    overrides: Overrides = None,
    device: Device = "auto",
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SRC", help="Text or a prepared corpus. Text is prepared, to count it."
        ),
    ] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Choose the size from this sweep's fit.")
    ] = None,
    max_params: Annotated[
        float | None, typer.Option(help="The most parameters in all, such as 30e6.")
    ] = None,
    max_latency_ms: Annotated[
        float | None, typer.Option(help="The longest that one sequence may take on --device.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the shape, tokens, memory and disk that a budget would get, before spending it."""
    Budget.of(hours, minutes, seconds, tokens)  # before the slow imports
    from budgetlm.data.disk import size_text
    from budgetlm.planning import api

    found = api.plan(
        hours=hours,
        minutes=minutes,
        seconds=seconds,
        tokens=tokens,
        recipe=recipe,
        overrides=overrides,
        gpu=gpu,
        device=device,
        data=data,
        study=study,
        max_params=max_params,
        max_latency_ms=max_latency_ms,
    )
    if as_json:
        print_json(found)
        return
    model, optim, params = found.recipe.model, found.recipe.optim, found.params
    download = f", a download of up to {size_text(found.download_bytes)}"
    facts = {
        "Budget": [f"{duration(found.seconds)} on {found.device}"],
        "Model": [
            f"{found.recipe.name}: depth {model.depth}, width {model.width}, "
            f"{compact(params.total)} parameters ({compact(params.non_embedding)} non-embedding)"
        ],
        "Steps": [
            f"{found.recipe.batch.size:,} sequences of {model.length}, {optim.kind} at {optim.lr:g}"
        ],
        "Tokens": [f"about {compact(found.tokens)}, at {compact(found.tokens_per_s)} a second"],
        "Loss": [f"about {found.predicted_loss:.2f}"] if found.predicted_loss else [],
        "Latency": [f"{in_full(found.latency_ms)} ms"] if found.latency_ms else [],
        "Memory": [f"about {size_text(found.memory_bytes)}"],
        "Data": [found.data + download if found.download_bytes else found.data],
        "Disk": [f"about {size_text(found.disk_bytes)}"],
        "Measured": found.measured or ["nothing"],
        "Extrapolated": found.extrapolated,
    }
    for name, lines in facts.items():
        for number, line in enumerate(lines):
            print(f"{'' if number else name:<14}{plain(line)}")
    print(f"Next: {plain(found.command)}")
