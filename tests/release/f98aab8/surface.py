"""Print the public functions' arguments and result fields, and the commands' flags, as JSON."""

import dataclasses
import inspect
import json
from typing import get_args, get_type_hints

import typer.main
from pydantic import BaseModel

import budgetlm
from budgetlm import leaderboard
from budgetlm.callbacks import budget, checkpoints, job_limit, metrics, progress, signals
from budgetlm.cli import app

CALLBACKS = [
    budget.BudgetCallback,
    checkpoints.CheckpointCallback,
    checkpoints.newest_checkpoint,
    job_limit.JobLimitCallback,
    metrics.MetricsCallback,
    progress.ProgressCallback,
    signals.SignalCallback,
]


def fields(annotation, prefix, outer=()):
    for inner in get_args(annotation):
        yield from fields(inner, prefix, outer)
    if get_args(annotation) or not isinstance(annotation, type) or annotation in outer:
        return
    if issubclass(annotation, BaseModel):
        found = {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
        found |= {name: f.return_type for name, f in annotation.model_computed_fields.items()}
    elif dataclasses.is_dataclass(annotation):
        found = {field.name: field.type for field in dataclasses.fields(annotation)}
    else:
        return
    for name, inner in found.items():
        yield f"{prefix}.{name}"
        if name != "recipe" or prefix == "describe returns ":
            yield from fields(inner, f"{prefix}.{name}", (*outer, annotation))


def arguments(function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            continue
        yield f"{function.__name__} takes {each.name}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{function.__name__} takes {each.name} in place {place}"
        if each.default is not each.empty:
            yield f"{function.__name__} can do without {each.name}"


def flags(command, name):
    yield name
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            if flag.startswith("-"):
                yield f"{name} {flag}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def surface():
    public = [
        getattr(module, name) for module in (budgetlm, leaderboard) for name in module.__all__
    ]
    found = {
        f"{module.__name__}.{name}" for module in (budgetlm, leaderboard) for name in module.__all__
    }
    for function in filter(inspect.isfunction, public):
        found |= {*arguments(function)}
        returns = get_type_hints(inspect.unwrap(function)).get("return")
        found |= {*fields(returns, f"{function.__name__} returns ")}
    for callback in CALLBACKS:
        found |= {*arguments(callback)}
    return sorted(found | {*flags(typer.main.get_command(app), "budgetlm")})


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
