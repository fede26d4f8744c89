"""The `train` and `resume` commands."""

import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgetlm.cli.common import (
    Device,
    Encoding,
    Hours,
    Json,
    Minutes,
    Overrides,
    RunFolder,
    Seconds,
    TextColumn,
    Tokens,
    print_json,
)
from budgetlm.cli.eval_after_train import Eval, EvalAfterTrain, EvalData, EvalProtocol, EvalSuite
from budgetlm.clock import Budget
from budgetlm.errors import UserError
from budgetlm.io.terminal import outlive_the_terminal
from budgetlm.io.text import duration

if TYPE_CHECKING:
    from budgetlm.runs.schema import Result

Devices = Annotated[int | None, typer.Option(help="Train on this many GPUs or CPU processes.")]
JobSeconds = Annotated[
    float | None, typer.Option(help="Save and exit within this time; `resume` carries on.")
]
JobHours = Annotated[float | None, typer.Option(help="The same, in hours.")]


def train(
    hours: Hours = None,
    minutes: Minutes = None,
    seconds: Seconds = None,
    tokens: Tokens = None,
    recipe: Annotated[
        str | None, typer.Option(help="A shipped recipe (default: default), a TOML file or a run.")
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from a finished run's weights.")
    ] = None,
    overrides: Overrides = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="SRC", help="Text or a prepared corpus (default: one that suits)."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder (default: runs/<date and time>).")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the weights, data order and masks.")] = 0,
    device: Device = "auto",
    devices: Devices = None,
    precision: Annotated[str, typer.Option(help="auto, bf16, fp16 or fp32.")] = "auto",
    compile: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="Default: when it pays.")
    ] = None,
    checkpoint_seconds: Annotated[float, typer.Option(help="Time between checkpoints.")] = 600.0,
    job_seconds: JobSeconds = None,
    job_hours: JobHours = None,
    validation: Annotated[
        list[str] | None, typer.Option(metavar="SRC", help="As for `prepare`.")
    ] = None,
    vocab_size: Annotated[int | None, typer.Option(help="As for `prepare`.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="As for `prepare`.")] = None,
    text_column: TextColumn = None,
    encoding: Encoding = "utf-8",
    loggers: Annotated[
        list[str] | None, typer.Option("--logger", help="Also log to tensorboard or wandb.")
    ] = None,
    then_eval: Eval = False,
    eval_suite: EvalSuite = None,
    eval_data: EvalData = None,
    eval_protocol: EvalProtocol = None,
    as_json: Json = False,
) -> None:
    """Train an encoder for a fixed time or number of tokens."""
    job_left = _job_timer(job_seconds, job_hours)
    Budget.of(hours, minutes, seconds, tokens)  # before the slow imports
    outlive_the_terminal()
    from budgetlm.runs.folder import new_folder_name
    from budgetlm.training import api

    folder = out or new_folder_name()
    sequel = EvalAfterTrain.checked(
        then_eval, eval_suite, eval_data, eval_protocol, device, job_left() is not None
    )
    _report(
        lambda: api.train(
            hours=hours,
            minutes=minutes,
            seconds=seconds,
            tokens=tokens,
            recipe=recipe,
            init=init,
            overrides=overrides,
            data=data,
            out=folder,
            seed=seed,
            device=device,
            devices=devices,
            precision=precision,
            compile=compile,
            checkpoint_seconds=checkpoint_seconds,
            job_seconds=job_left(),
            validation=validation,
            vocab_size=vocab_size,
            tokenizer=tokenizer,
            text_column=text_column,
            encoding=encoding,
            loggers=loggers or (),
        ),
        folder,
        sequel,
        as_json,
    )


def resume(
    run: RunFolder,
    data: Annotated[
        list[str] | None, typer.Option(metavar="SRC", help="Where the corpus is, if it has moved.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Default: as the run began.")] = None,
    devices: Devices = None,
    job_seconds: JobSeconds = None,
    job_hours: JobHours = None,
    then_eval: Eval = False,
    eval_suite: EvalSuite = None,
    eval_data: EvalData = None,
    eval_protocol: EvalProtocol = None,
    as_json: Json = False,
) -> None:
    """Carry on with what is left of a run's budget."""
    job_left = _job_timer(job_seconds, job_hours)
    outlive_the_terminal()
    from budgetlm.runs import load_run
    from budgetlm.training import api

    where = device or load_run(run).config.device
    sequel = EvalAfterTrain.checked(
        then_eval, eval_suite, eval_data, eval_protocol, where, job_left() is not None
    )
    _report(
        lambda: api.resume(run, data=data, device=device, devices=devices, job_seconds=job_left()),
        run,
        sequel,
        as_json,
    )


def _job_timer(seconds: float | None, hours: float | None) -> Callable[[], float | None]:
    """What is left of the job when called. A scheduler also counts the time spent importing."""
    if seconds is not None and hours is not None:
        raise UserError("Give --job-seconds or --job-hours, not both.")
    limit_s, began = seconds if hours is None else 3600 * hours, time.monotonic()
    if limit_s is not None and not 0 < limit_s < float("inf"):
        raise UserError("--job-seconds and --job-hours must be above zero.")
    return lambda: limit_s and max(sys.float_info.min, limit_s - (time.monotonic() - began))


def _report(
    work: Callable[[], "Result"], folder: Path, sequel: EvalAfterTrain | None, as_json: bool
) -> None:
    from budgetlm.training.distributed.process_group import ProcessGroup
    from budgetlm.training.session import Interrupted

    try:
        result = work()
        status = 1 if result.status == "diverged" else 0
    except Interrupted as interruption:
        result, status = interruption.result, 128 + interruption.signal
    if ProcessGroup.find(None).rank:
        raise typer.Exit(status)
    if not as_json:
        print(_summary(result, folder, sequel))
    facts = result.model_dump(mode="json")
    try:
        if sequel and result.status == "finished":
            evaluation = sequel.evaluate(folder, show=not as_json)
            facts["evaluation"] = evaluation.model_dump(mode="json")
            status = 1 if evaluation.failed else 0
    finally:  # a failed evaluation does not take the training's result with it
        if as_json:
            print_json(facts)
    raise typer.Exit(status)


def _summary(result: "Result", folder: Path, sequel: EvalAfterTrain | None) -> str:
    from budgetlm.runs import load_run

    run, model = shlex.quote(str(folder)), load_run(folder).recipe.model
    work = f"{result.steps:,} steps and {result.tokens:,} tokens in {duration(result.train_s)}"
    if result.status == "interrupted":
        return f"Stopped after {work}.\nNext: budgetlm resume {run}{sequel.flags if sequel else ''}"
    if result.status == "diverged":
        return (
            f"Diverged after {work}; metrics.jsonl has the details.\n"
            "Next: train again with a lower --set optim.lr=..."
        )
    mode = f"compiled in {duration(result.compile_s)}" if result.compiled else "eager"
    used = f"{result.precision}, {mode}, micro-batches of {result.micro_batch} rows"
    if result.skipped_steps:
        used += f", {result.skipped_steps:,} steps skipped, {result.rollbacks} rollbacks"
    first = f"report {run}" if model.causal else f'fill {run} "The people of the United [MASK]."'
    suite = " --suite small" if result.device == "cpu" else ""
    return (
        f"Finished {work}, at {result.tokens_per_s:,.0f} tokens/s.\n"
        f"Used {used}.\n"
        f"{'Generator' if model.generator else 'Validation'} loss {result.val_loss:.3f}; "
        f"token frequencies alone give {result.unigram_loss:.3f}.\n"
        f"Next: budgetlm {first}\n"
        + ("" if sequel else f"  or: budgetlm eval {run}{suite}\n")
        + f"  or: budgetlm export {run} --out models/mine"
    )
