"""`train` and `resume`: check everything that can be checked, then hand over to a session."""

import logging
import math
import secrets
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from budgetlm import runs
from budgetlm.callbacks.checkpoints import newest_checkpoint
from budgetlm.clock import Budget
from budgetlm.data.cache import corpus_for
from budgetlm.data.corpus import Corpus
from budgetlm.data.readers.sources import Sources
from budgetlm.errors import UserError
from budgetlm.io.terminal import forgiving, messages_shown
from budgetlm.model.counting import count_params
from budgetlm.recipe import Recipe
from budgetlm.recipe.files import Overrides, load_table, override_table
from budgetlm.recipe.sizing import size, size_roughly
from budgetlm.runs import folder as run_folder
from budgetlm.runs.schema import Result, RunConfig
from budgetlm.runtime.devices import device_spec
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.training import continuation
from budgetlm.training.compile_policy import can_compile_again, should_compile
from budgetlm.training.data_source import corpus_source, find_corpus
from budgetlm.training.distributed.launch import launch
from budgetlm.training.distributed.process_group import ProcessGroup
from budgetlm.training.loggers import check_loggers
from budgetlm.training.memory import require_room
from budgetlm.training.plan_text import plan_text
from budgetlm.training.session import FEWEST_STEPS, Segment
from budgetlm.training.uncharged_time import saved_clock

log = logging.getLogger(__name__)

MOST_SEED = 2**32 - 1


def train(
    *,
    hours: float | None = None,
    minutes: float | None = None,
    seconds: float | None = None,
    tokens: int | None = None,
    recipe: str | Path | None = None,
    init: str | Path | None = None,
    overrides: Overrides = None,
    data: Sources | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    devices: int | None = None,
    precision: str = "auto",
    compile: bool | None = None,
    checkpoint_seconds: float = 600.0,
    job_seconds: float | None = None,
    validation: Sources | None = None,
    vocab_size: int | None = None,
    tokenizer: str | Path | None = None,
    text_column: str | None = None,
    encoding: str = "utf-8",
    loggers: str | Sequence[str] = (),
    quiet: bool = False,
) -> Result:
    """Train a new run in the folder `out` (by default `runs/<date and time>`) for one budget.

    `recipe` is `default` unless `init` names a finished run to start from, which brings its own.
    Raises `UserError` for a mistake, and `Interrupted`, a `KeyboardInterrupt`, once a signal has
    stopped and saved the run. `quiet` hides the plan and the progress.
    """
    job_ends = _job_ends(job_seconds)
    budget = Budget.of(hours, minutes, seconds, tokens)
    _require_time("--checkpoint-seconds", checkpoint_seconds)
    if not 0 <= seed <= MOST_SEED:
        raise UserError(f"--seed must be between 0 and {MOST_SEED}, not {seed}.")
    group = ProcessGroup.find(devices)
    hardware = group.own(choose_hardware(device, precision))
    logger_names = list(dict.fromkeys([loggers] if isinstance(loggers, str) else loggers))
    check_loggers(logger_names)
    earlier = None if init is None else continuation.open_earlier(init, vocab_size, tokenizer)
    if earlier:
        table = continuation.continued_table(earlier, recipe, overrides)
    else:
        table = load_table("default" if recipe is None else recipe, overrides)
    card = device_spec(hardware)
    rough = size_roughly(table, budget, card, group.size, vocab_size)
    check_tokens(budget, rough.recipe)
    if earlier:
        continuation.check_fits(earlier, rough.recipe)
    require_room(count_params(rough.recipe.model), hardware)
    compiled = should_compile(compile, budget, rough.seconds, hardware)
    folder = run_folder.new_folder_name() if out is None else Path(out).expanduser()
    data_options: dict[str, Any] = {
        "validation": validation,
        "vocab_size": vocab_size,
        "tokenizer": tokenizer,
        "text_column": text_column,
        "encoding": encoding,
        "tokens_wanted": rough.tokens,
    }
    if earlier and not group.rank:
        data, data_options = continuation.continued_data(earlier, data, data_options)

    def set_up(stack: ExitStack) -> Segment:
        stack.enter_context(run_folder.claimed(folder))
        began = time.monotonic()
        corpus = corpus_for(data, **data_options)
        preparing_s = time.monotonic() - began
        sized = size(
            table,
            budget,
            card,
            devices=group.size,
            vocab_size=corpus.vocab_size,
            corpus_tokens=len(corpus.train),
        )
        _check_corpus(corpus, sized.recipe, overrides)
        config = RunConfig(
            run_id=secrets.token_hex(8),
            budget_s=budget.seconds,
            budget_tokens=budget.tokens,
            seed=seed,
            data=corpus_source(corpus, folder, data, **data_options),
            device=device,
            devices=group.size,
            precision="auto" if precision == "auto" else hardware.precision,
            compiled=compiled,
            checkpoint_s=checkpoint_seconds,
            loggers=logger_names,
            continued_from=earlier.config.run_id if earlier else None,
            first_row=continuation.first_row(earlier, corpus, sized.recipe) if earlier else 0,
        )
        run_folder.write_start(folder, config, sized.recipe, corpus, earlier)
        if not quiet:
            print(plan_text(folder, config, sized, corpus, hardware), file=forgiving(sys.stderr))
        return Segment(folder, corpus.folder, None, device, compiled, job_ends, quiet, preparing_s)

    with nullcontext() if quiet else messages_shown():
        return launch(group, set_up)


def resume(
    run: str | Path,
    *,
    data: Sources | None = None,
    device: str | None = None,
    devices: int | None = None,
    job_seconds: float | None = None,
    quiet: bool = False,
) -> Result:
    """Carry on from the newest whole checkpoint. A finished run just returns its result.

    `data` gives the corpus's new place if it has moved. The devices default to those of the start.
    """
    job_ends = _job_ends(job_seconds)
    opened = runs.load_run(run)
    config, folder = opened.config, opened.folder
    group, device = ProcessGroup.find(devices, config.devices), device or config.device

    def set_up(stack: ExitStack) -> Segment | Result:
        stack.enter_context(run_folder.locked(folder))
        status = opened.result.status if (folder / runs.RESULT).exists() else "interrupted"
        if status == "finished":
            log.info("%s has already finished.", folder)
            return opened.result
        if status == "diverged":
            raise UserError(
                f"{folder} diverged. Train again at a lower rate: --recipe "
                f"{shlex.quote(str(folder))} --set optim.lr={opened.recipe.optim.lr / 10:.2g}"
            )
        hardware = group.own(choose_hardware(device, config.precision))
        require_room(count_params(opened.recipe.model), hardware)
        began = time.monotonic()
        corpus = find_corpus(opened, data)
        corpus.verify()
        preparing_s = time.monotonic() - began
        checkpoint = newest_checkpoint(folder / runs.CHECKPOINTS)
        clock = saved_clock(checkpoint, Budget(config.budget_s, config.budget_tokens))
        left_s = math.inf if config.budget_s is None else clock.left_s
        compiled = config.compiled and can_compile_again(left_s, hardware)
        if not quiet:
            where = f"step {clock.steps:,}, {clock.progress:.0%} into its {clock.budget}"
            print(f"Resuming {folder} at {where}.", file=forgiving(sys.stderr))
        return Segment(
            folder, corpus.folder, checkpoint, device, compiled, job_ends, quiet, preparing_s
        )

    with nullcontext() if quiet else messages_shown():
        return launch(group, set_up)


def _require_time(flag: str, seconds: float) -> None:
    if not (math.isfinite(seconds) and seconds > 0):
        raise UserError(f"{flag} must be above zero, not {seconds:g}.")


def _job_ends(job_seconds: float | None) -> float | None:
    if job_seconds is None:
        return None
    _require_time("--job-seconds", job_seconds)
    return time.monotonic() + job_seconds


def check_tokens(budget: Budget, recipe: Recipe) -> None:
    step = recipe.batch.rows(0.0) * recipe.model.length
    if budget.tokens is not None and budget.tokens < FEWEST_STEPS * step:
        raise UserError(
            f"A budget of {budget} is too short: one step takes {step:,}. Give at least "
            f"{FEWEST_STEPS * step:,}, or shrink the batch with --set batch.size=..."
        )


def _check_corpus(corpus: Corpus, recipe: Recipe, overrides: Overrides) -> None:
    if len(corpus.train) < recipe.model.length:
        raise UserError(
            f"The corpus is too small: its {len(corpus.train):,} training tokens do not fill one "
            f"row of {recipe.model.length:,}. Add text, or lower model.length."
        )
    corpus.order(np.arange(1), recipe.model.length, 0)  # a sorted corpus refuses other lengths
    asked = override_table(overrides).get("model", {}).get("vocab_size")
    if asked not in (None, recipe.model.vocab_size):
        log.warning(
            "model.vocab_size follows the corpus, and is %s. --vocab-size changes it.",
            f"{recipe.model.vocab_size:,}",
        )
