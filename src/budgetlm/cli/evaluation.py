"""The `eval` and `predict` commands."""

import csv
import dataclasses
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from budgetlm.cli.common import Device, Encoding, Json, Overrides, print_json
from budgetlm.errors import UserError

if TYPE_CHECKING:
    from budgetlm.evaluation.predictor import Prediction

TextColumns = Annotated[
    list[str] | None,
    typer.Option("--text-column", help="A table's text column. Give it twice for pairs."),
]
Trust = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run the code that a model brings with it.")
]


def evaluate(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A run, a transformers folder or Hub name, or with --untrained a recipe.",
        ),
    ],
    suite: Annotated[
        str | None,
        typer.Option(
            help="glue (the default), small, small-tuning, blimp, superglue, squad or cogs. "
            "small suits models trained for minutes."
        ),
    ] = None,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these tasks: sst2,mrpc.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="A folder with the suite's files, or a labelled table of your own."),
    ] = None,
    protocol: Annotated[str | None, typer.Option(help="Default: the suite's own.")] = None,
    seeds: Annotated[int | None, typer.Option(help="How many fine-tunings of each task.")] = None,
    epochs: Annotated[
        int | None, typer.Option(help="0 scores a fine-tuned transformers model as it is.")
    ] = None,
    lr: Annotated[
        float | None, typer.Option(help="The peak learning rate, in place of any search.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Rows in a step.")] = None,
    max_length: Annotated[int | None, typer.Option(help="Tokens in a row.")] = None,
    max_train_rows: Annotated[
        int | None, typer.Option(help="Train on a fixed sample of this many rows.")
    ] = None,
    untrained: Annotated[
        bool, typer.Option("--untrained", help="The floor: the same shape with random weights.")
    ] = False,
    overrides: Overrides = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="For a recipe: a tokenizer's file, folder, run or Hub name.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(help="A table to score on (default: a fifth of --data).")
    ] = None,
    text_columns: TextColumns = None,
    label_column: Annotated[str, typer.Option(help="A table's label column.")] = "label",
    label_type: Annotated[str, typer.Option(help="auto, classes or number.")] = "auto",
    encoding: Encoding = "utf-8",
    save: Annotated[
        Path | None, typer.Option(help="A new folder for the model fine-tuned on your table.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where results go (default: evaluations/, in the run if there is one)."),
    ] = None,
    archive: Annotated[
        Path | None, typer.Option(metavar="FILE.zip", help="Write GLUE's test submission.")
    ] = None,
    submit: Annotated[
        bool, typer.Option("--submit", help="Add the run and these scores to the leaderboard.")
    ] = False,
    board: Annotated[
        Path | None, typer.Option(help="The folder for --submit (default: leaderboard).")
    ] = None,
    device: Device = "auto",
    precision: Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16.")] = "auto",
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Fine-tune and score a model on GLUE, another suite or a task of your own."""
    from budgetlm.evaluation import api
    from budgetlm.evaluation.table import as_table
    from budgetlm.runs import is_run

    if board and not submit:
        raise UserError("--board goes with --submit.")
    if submit and (untrained or not is_run(Path(model).expanduser()) or (data and data.is_file())):
        raise UserError("--submit takes a trained run, scored on a suite. Leave it out.")
    result = api.evaluate(
        model,
        suite=suite,
        tasks=None if tasks is None else ",".join(tasks),
        data=data,
        protocol=protocol,
        untrained=untrained,
        overrides=overrides,
        tokenizer=tokenizer,
        validation=validation,
        text_columns=text_columns or (),
        label_column=label_column,
        label_type=label_type,
        encoding=encoding,
        out=out,
        save=save,
        archive=archive,
        device=device,
        precision=precision,
        trust_remote_code=trust_remote_code,
        seeds=seeds,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        max_length=max_length,
        max_train_rows=max_train_rows,
    )
    if not as_json:
        print(as_table(result))
        print(f"Result: {result.file}")
        if result.archive:
            print(f"Test answers: {result.archive}")
        if result.saved_model:
            print(f"Next: budgetlm predict {shlex.quote(str(result.saved_model))} --data TABLE")
    submitted = None
    try:
        if submit and not result.failed:
            from budgetlm import leaderboard

            submitted = leaderboard.submit(Path(model).expanduser(), board, result.stored())
    finally:  # a board that refuses the run does not take the scores with it
        if as_json:
            print_json(result.model_dump(mode="json") | {"submitted": submitted and str(submitted)})
    if submitted and not as_json:
        print(f"Submitted: {submitted}")
    if result.failed:
        raise typer.Exit(1)


def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model that `eval --data TABLE` saved.")
    ],
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]...", help="For a model of pairs, two texts at a time."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="A table of texts.")] = None,
    text_columns: TextColumns = None,
    encoding: Encoding = "utf-8",
    out: Annotated[Path | None, typer.Option(help="A new .csv or .jsonl file to write.")] = None,
    device: Device = "auto",
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Label texts with a model fine-tuned on your own task."""
    if bool(texts) == bool(data):
        raise UserError("Give either texts or --data TABLE.")
    if out and (out.suffix.lower() not in (".csv", ".jsonl") or not out.parent.is_dir()):
        raise UserError(f"--out {out} must be a .csv or .jsonl file in a folder that exists.")
    if out and out.exists():
        raise UserError(f"{out} already exists. Give --out a new name.")
    from budgetlm.evaluation.predictor import Predictor

    predictor = Predictor(model, device=device, trust_remote_code=trust_remote_code)
    names = predictor.task.text_columns
    if data:
        predictions = predictor.table(data, text_columns or (), encoding)
    else:
        assert texts
        predictions = predictor(
            [texts[at : at + len(names)] for at in range(0, len(texts), len(names))]
        )
    if out:
        _write_predictions(out, names, predictions)
    if as_json:
        print_json({"predictions": [dataclasses.asdict(each) for each in predictions]})
    elif out:
        print(f"Wrote {len(predictions):,} predictions to {out}")
    else:
        _print_predictions(predictions)


def _print_predictions(predictions: "list[Prediction]") -> None:
    from budgetlm.io.text import plain

    for each in predictions:
        if each.probabilities:
            answer = f"{plain(each.label)}\t{max(each.probabilities.values()):.3f}"
        else:
            answer = f"{each.label:.6g}"
        print(answer, *(plain(text[:100]) for text in each.texts), sep="\t")


def _write_predictions(path: Path, names: list[str], predictions: "list[Prediction]") -> None:
    from budgetlm.io.files import replacing, write_text
    from budgetlm.io.text import spreadsheet

    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(dataclasses.asdict(p)) + "\n" for p in predictions))
        return
    # The byte order mark tells a spreadsheet that the file is UTF-8.
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        sureness = ["probability"] if predictions[0].probabilities else []
        writer.writerow(["line", *map(spreadsheet, names), "prediction", *sureness])
        for each in predictions:
            answer: list[Any] = [each.label]
            if each.probabilities:
                label = str(each.label)
                signed = label.startswith("-") and label[1:].isdecimal()
                answer = [label if signed else spreadsheet(label), max(each.probabilities.values())]
            writer.writerow([each.line, *map(spreadsheet, each.texts), *answer])
