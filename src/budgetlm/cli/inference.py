"""The `loss` and `fill` commands."""

from typing import Annotated

import typer

from budgetlm.cli.common import Device, Encoding, Include, Json, TextColumn, print_json

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, or a transformers masked language model.")
]


def loss(
    run: Model,
    data: Annotated[list[str], typer.Option(metavar="SRC", help="Text or a prepared corpus.")],
    batch_size: Annotated[int, typer.Option(help="Sequences in one pass.")] = 32,
    length: Annotated[
        int | None, typer.Option(help="Tokens in a sequence. By default, as in validation.")
    ] = None,
    text_column: TextColumn = None,
    encoding: Encoding = "utf-8",
    include: Include = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure a model's masked-token loss on some text."""
    from budgetlm.runs import inference

    measured = inference.loss(
        run,
        data,
        batch_size=batch_size,
        length=length,
        text_column=text_column,
        encoding=encoding,
        include=include,
        device=device,
    )
    if as_json:
        print_json(measured)
    else:
        print(f"Loss {measured.loss:.4f} over {measured.masked_tokens:,} masked tokens")


def fill(
    run: Model,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="With [MASK] for each gap.")],
    top: Annotated[int, typer.Option(help="Guesses for each gap.")] = 5,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Fill in the masked words of a text."""
    from budgetlm.runs import inference

    filled = inference.fill(run, text, top=top, device=device)
    if as_json:
        print_json(filled)
        return
    print(text)
    for guesses in filled.predictions:
        print("  " + ", ".join(f"{guess.token!r} {guess.probability:.0%}" for guess in guesses))
