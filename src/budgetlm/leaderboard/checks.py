"""What can be checked in one result file. Each check yields a line for every fault it finds."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from budgetlm.errors import UserError
from budgetlm.evaluation.results import Evaluation, recompute
from budgetlm.leaderboard.final_loss import implausible_loss
from budgetlm.leaderboard.references import Reference
from budgetlm.leaderboard.stored_recipes import MAX_PARAMS, rebuild
from budgetlm.leaderboard.submission import Submission, checksum, leaves, parse, parse_as
from budgetlm.recipe import Recipe, recipe_hash
from budgetlm.runs.schema import Result
from budgetlm.runtime.devices import ceiling_flops_per_s

MAX_NAME = 100
CALIBRATION_SLACK = 4
"""Training is slower than a bare matrix product, unless the machine was busy during calibration."""

_PATH = re.compile(r"(?:^|[\s\"'(=])(?:/\w[\w.-]*/|~/|[A-Za-z]:[\\/]|\\\\\w)[\w.]")


def examine(content: bytes) -> tuple[Submission, list[str]]:
    """Parse a submission and list its faults. Raise UserError for a file that is not one."""
    run, data = parse(content)
    faults = [*_status(run.result), *_ranges(run), *_text(run, data)]
    if not faults:  # The rest divide by numbers that these have checked.
        faults += [*overruns(run.result), *_clock(run), *_recipe(run)]
    if run.evaluation:
        model = run.evaluation.model
        if model.kind != "run" or model.run_id != run.result.run_id or model.unfinished:
            faults.append("The evaluation is of another model. Run `budgetlm eval` on this run.")
        faults += _evaluation(run.evaluation)
    if run.checksum != checksum(data):
        faults.insert(0, "The checksum does not match: the file was edited. Add the run again.")
    return run, faults


def examine_reference(content: bytes) -> tuple[Reference, list[str]]:
    """Parse a reference and list its faults. Raise UserError for a file that is not one."""
    command = "`budgetlm leaderboard add-reference FILE`"
    reference, data = parse_as(content, Reference, "evaluation", command)
    model, faults = reference.evaluation.model, []
    if reference.checksum != checksum(data):
        faults.append("The checksum does not match: the file was edited. Add it again.")
    if model.kind == "run":
        faults.append("It is a trained run's evaluation. Use `budgetlm leaderboard add RUN`.")
    if not 0 < len(model.name.strip()) <= MAX_NAME:
        faults.append(f"The model's name must have 1 to {MAX_NAME} characters.")
    return reference, [*faults, *_paths(data), *_evaluation(reference.evaluation)]


def _status(result: Result) -> Iterator[str]:
    if result.continued_from is not None:
        yield "The run began from another's weights (--init). The board takes runs from scratch."
    if result.ended_early:
        yield "The run ended early (`budgetlm finish`). The board takes runs of a whole budget."
    if result.status == "interrupted":
        yield "The run is unfinished: it was interrupted. Finish it with `budgetlm resume RUN`."
    elif result.status == "diverged":
        yield "The run is unfinished: it diverged. Train again with a lower optim.lr."
    elif result.val_loss is None:
        yield "The run is unfinished: it has no validation loss."


def _ranges(run: Submission) -> Iterator[str]:
    result = run.result
    if (result.budget_s is None) == (result.budget_tokens is None):
        yield "The result must have exactly one of budget_s and budget_tokens."
    numbers = dict(result) | dict(result.calibration)
    for key in (
        *("budget_s", "budget_tokens", "train_s", "steps", "tokens", "tokens_per_s", "val_loss"),
        *("unigram_loss", "devices", "threads", "matmul_flops_per_s", "latency_ms"),
    ):
        if numbers[key] is not None and not numbers[key] >= 1e-6:
            yield f"{key} is {numbers[key]:g}, and must be above zero."
    if any((point.loss or 0) < 0 or (point.val_loss or 0) < 0 for point in run.curve):
        yield "The curve has a negative loss."


def _text(run: Submission, data: dict[str, Any]) -> Iterator[str]:
    for key in "recipe_name", "device_name", "run_id", "data_fingerprint":
        if not 0 < len(getattr(run.result, key).strip()) <= MAX_NAME:
            yield f"{key} must have 1 to {MAX_NAME} characters."
    yield from _paths(data)


def _paths(data: dict[str, Any]) -> Iterator[str]:
    for place, value in leaves(data):
        if isinstance(value, str) and _PATH.search(value):
            yield (
                f"{place} holds a path, which would be published. Remove it from the run's JSON "
                "files and add the run again."
            )


def overruns(result: Result) -> Iterator[str]:
    """Yield a line if the run spent more than its budget."""
    # The last step is started on a forecast, and may end a little late.
    budget_s = result.budget_s
    if budget_s and result.train_s > budget_s + min(max(budget_s / 100, 0.5), 60):
        yield (
            f"The run overran its budget: {result.train_s:,.1f} s of {budget_s:,g} s. "
            "Train again on an idle machine, or with shorter steps."
        )
    if result.budget_tokens and result.tokens > result.budget_tokens:
        yield f"The run overran its budget: {result.tokens:,} tokens of {result.budget_tokens:,}."


def _clock(run: Submission) -> Iterator[str]:
    result = run.result
    readings = [(point.train_s, point.step, point.tokens) for point in run.curve]
    readings = [(0.0, 0, 0), *readings, (result.train_s, result.steps, result.tokens)]
    for before, after in pairwise(readings):
        if any(later < earlier for earlier, later in zip(before, after, strict=True)):
            yield (
                "The clock runs backwards: after {:,.2f} s, step {:,} and {:,} tokens come "
                "{:,.2f} s, step {:,} and {:,} tokens.".format(*before, *after)
            )
            break
    if not (0 <= result.compile_s < result.train_s and 0 <= result.data_wait_s <= result.train_s):
        yield "The clock does not add up: compile_s and data_wait_s must lie within train_s."
    elif not math.isclose(
        result.tokens_per_s * (result.train_s - result.compile_s), result.tokens, rel_tol=0.02
    ):
        yield "The throughput does not add up: tokens_per_s is not tokens over the time trained."


def _recipe(run: Submission) -> Iterator[str]:
    result = run.result
    match run.recipe:
        case {"objective": {"kind": "adapted"}}:  # whose size the board's limits do not bound
            yield "The run adapts a transformers model. The board takes runs from scratch."
            return
    try:
        recipe = rebuild(run.recipe)
    except UserError as error:
        yield str(error)
        return
    if (found := recipe_hash(run.recipe)) != result.recipe_hash:
        yield f"The recipe's hash is {found}, but the result is for {result.recipe_hash}."
    for origin in recipe.plugins:
        yield (
            f"The {origin.slot} comes from the package {origin.package}, which the board cannot "
            "build. Contribute that kind to budgetlm first."
        )
    params = recipe.params
    if params.total > MAX_PARAMS:
        yield f"The recipe is too large: the limit is {MAX_PARAMS:,} parameters."
    elif params != result.params:
        yield f"The recipe builds other parameters ({params}) than claimed ({result.params})."
    if result.tokens > result.steps * max(
        recipe.batch.size * recipe.model.length, recipe.model.longest
    ):
        yield f"{result.steps:,} steps of this recipe cannot hold {result.tokens:,} tokens."
    yield from _throughput(recipe, result)
    yield from implausible_loss(run, recipe)


def _throughput(recipe: Recipe, result: Result) -> Iterator[str]:
    needed = recipe.flops_per_token * result.tokens_per_s / result.devices
    measured = result.calibration.matmul_flops_per_s
    peak = ceiling_flops_per_s(result.device, result.device_name, result.threads)
    claim = f"The throughput of {result.tokens_per_s:,.0f} tokens/s needs {needed:.3g} FLOP/s"
    if needed > peak:
        yield f"{claim}, above the device's peak of {peak:.3g}."
    elif needed > CALIBRATION_SLACK * measured:
        yield f"{claim}, far above the peak of {measured:.3g} that its calibration measured."
    if measured > peak:
        yield f"The calibration of {measured:.3g} FLOP/s is above the device's peak of {peak:.3g}."


def _evaluation(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.failed:
        yield f"The evaluation failed on {', '.join(evaluation.failed)}. Evaluate again."
        return
    fresh = recompute(evaluation)
    seeds = evaluation.protocol.settings.seeds
    for name, task in evaluation.tasks.items():
        if len(task.scores) != seeds:
            yield f"{name} has {len(task.scores)} scores, but the protocol asks for {seeds}."
        if task.score != (score := fresh.tasks[name].score):
            yield f"The score of {name} is {task.score}, but its seeds give {score}."
    if fresh.average is None:
        yield "The evaluation has no task that counts towards an average."
    elif evaluation.average != fresh.average:
        yield f"The average is {evaluation.average}, but the scores give {fresh.average}."
    if evaluation.protocol != fresh.protocol:
        yield "The protocol's hash does not match its settings."
    if evaluation.data_fingerprint != fresh.data_fingerprint:
        yield "The hash of the task data does not match the tasks."
