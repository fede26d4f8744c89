"""The `prepare` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from budgetlm.cli.common import Encoding, Include, Json, TextColumn, print_json
from budgetlm.io.text import plain


def prepare(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SRC...",
            help="Files, folders, hf://owner/name, builtin:sotu or builtin:fineweb-edu.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the corpus.")],
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="SRC", help="Text to validate on (default: about 2% is held out)."),
    ] = None,
    vocab_size: Annotated[
        int | None,
        typer.Option(
            help="The size of the vocabulary (default: 8,192; 16,384 from 5 million characters; "
            "32,768 from 40 million)."
        ),
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            help="Use the tokenizer of this file, folder, run or Hub model. builtin:bpe-1 trains "
            "the older kind."
        ),
    ] = None,
    text_column: TextColumn = None,
    encoding: Encoding = "utf-8",
    include: Include = None,
    deduplicate: Annotated[
        bool, typer.Option("--deduplicate", help="Keep one copy of identical documents.")
    ] = False,
    max_tokens_per_char: Annotated[
        float | None, typer.Option(help="Drop text that tokenises worse than this, such as 0.3.")
    ] = None,
    weights: Annotated[
        list[float] | None,
        typer.Option(
            "--weight", help="One for each source: 2 takes it twice, 0.5 half of its documents."
        ),
    ] = None,
    sort_rows: Annotated[
        int | None,
        typer.Option(
            metavar="LENGTH",
            help="Order sequences of this length, such as 128, with the commonest tokens first.",
        ),
    ] = None,
    max_chars: Annotated[
        float | None, typer.Option(help="Take only this much of each source, such as 5e9.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Tokenise text once, into a folder that `train --data` takes."""
    from budgetlm.data.prepare import api

    manifest = api.prepare(
        sources,
        out,
        validation=validation,
        vocab_size=vocab_size,
        tokenizer=tokenizer,
        text_column=text_column,
        encoding=encoding,
        include=include,
        deduplicate=deduplicate,
        max_tokens_per_char=max_tokens_per_char,
        weights=weights,
        sort_rows=sort_rows,
        max_chars=max_chars,
    )
    if as_json:
        print_json(manifest)
        return
    facts = {
        "documents": manifest.documents,
        "training tokens": manifest.train_tokens,
        "validation tokens": manifest.validation_tokens,
        "vocabulary": manifest.vocab_size,
        "skipped": manifest.skipped,
        **{name.replace("_", " "): count for name, count in manifest.dropped.items() if count},
    }
    print(f"Prepared {out} (fingerprint {manifest.fingerprint})")
    for name, count in facts.items():
        print(f"  {name:<20}{count:>15,}")
    if len(sources) > 1 and manifest.source_tokens:
        print("Training tokens by source")
        for name, count in zip(sources, manifest.source_tokens, strict=True):
            print(f"  {count:>15,}  {count / manifest.train_tokens:>4.0%}  {plain(name)}")
    print(f"Next: budgetlm train --minutes 10 --data {shlex.quote(str(out))}")
