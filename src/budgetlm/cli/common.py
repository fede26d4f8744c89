"""What every command shares. Nothing here may import torch: `--help` has to answer at once."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from budgetlm.cli.arguments import count

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key: model.depth=4."),
]
Hours = Annotated[float | None, typer.Option(help="The budget, in hours.")]
Minutes = Annotated[float | None, typer.Option(help="The budget, in minutes.")]
Seconds = Annotated[float | None, typer.Option(help="The budget, in seconds.")]
Tokens = Annotated[
    int | None,
    typer.Option(parser=count, metavar="N", help="The budget, in tokens: exactly repeatable."),
]
TextColumn = Annotated[
    str | None, typer.Option(help="The column or JSON key that holds the text (default: text).")
]
Include = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Of a folder, read just the files that match: '*.py'."),
]
Encoding = Annotated[str, typer.Option(help="The encoding of the text files.")]


def print_json(value: Any) -> None:
    """Print a pydantic model, or plain data, as one JSON object."""
    data = value.model_dump(mode="json") if hasattr(value, "model_dump") else value
    print(json.dumps(data, allow_nan=False))
