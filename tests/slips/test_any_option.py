"""No command gives a traceback, whatever the value of an option."""

import re
import shlex
from contextlib import suppress
from typing import get_type_hints

import pytest
import typer

import budgetlm
from budgetlm.benchmarking import setting
from budgetlm.cli import app
from budgetlm.evaluation.runners.base import TaskRunner
from budgetlm.planning import probes
from budgetlm.recipe.files import dotted
from budgetlm.studies import executors
from budgetlm.training.distributed.process_group import ProcessGroup
from slips.sampling import some
from tiny import TINY, set_flags
from tiny_training import before_step

pytestmark = pytest.mark.slow

COMMANDS = typer.main.get_command(app)
SMALL = shlex.join(set_flags(TINY))
USUAL = {
    "train": f"--tokens 5120 --data corpus --out new --device cpu --no-compile {SMALL}",
    "resume": "stopped",
    "finish": "stopped",
    "status": "run",
    "report": "run",
    "plan": f"--tokens 1e5 --device cpu {SMALL}",
    "bench": f"--device cpu {SMALL}",
    "prepare": "text --out new --vocab-size 300",
    "recipes": "default",
    "fill": "run [MASK]",
    "loss": "run --data corpus",
    "eval": "run --data table.csv --seeds 1 --epochs 1 --device cpu --save new",
    "predict": "model --data table.csv",
    "export": "run --out new",
    "match": f"--depths 1,2 {SMALL}",
    "sweep": "old/study-1.toml --out new --device cpu",
    "compare": "run old/run-1",
    "leaderboard add": "run --board old/board-1",
    "leaderboard add-reference": "old/run-1/evaluations/glue-quick-d94cb5a8.json --board board",
    "leaderboard verify": "--board old/board-1",
    "leaderboard build": "--board old/board-1",
}
WHOLE = ["0", "-1", "3", str(2**31), str(10**17), "9" * 400, "-" + "9" * 400]
NUMBERS = ["0", "-1", "0.5", "1e-320", "1e30", "1e308", "inf", "-inf", "nan"]
TEXTS = ["", " ", "0", "x", "a\nb", "\udcff", "\u0663", "x" * 5000, "~nobody-here/x", "a=b", "1,,2"]
TEXTS += ["table.csv", "table.csv/x", "text", "run", "model", "corpus", "run/model.safetensors"]
SETTINGS = [
    "bert",
    "0",
    "-1",
    "1",
    "0.5",
    "1e-320",
    "1e308",
    "nan",
    "true",
    "[]",
    "[1]",
    "{}",
    '""',
]
SETTINGS += ["{kind=1}", "{kind=[]}", "1979-05-27", str(2**31), "9" * 400]


class Accepted(BaseException):
    """The command has checked its options, and has begun the work that takes time."""


def command_named(name):
    found = COMMANDS
    for word in name.split():
        found = found.commands[word]
    return found


def parameters(name):
    return [each for each in command_named(name).params if not getattr(each, "is_flag", False)]


def with_option(name, parameter, value):
    words = shlex.split(USUAL[name])
    if parameter.param_type_name == "argument":
        place = [each.name for each in parameters(name)].index(parameter.name)
        is_given = len(words) > place and not any(w.startswith("-") for w in words[: place + 1])
        return [*name.split(), *words[:place], value, *words[place + is_given :]]
    flag = parameter.opts[0]
    replaced = [flag, *["--tokens"] * (flag in ("--hours", "--minutes", "--seconds"))]
    for each in (each for each in replaced if each in words and each != "--set"):
        del words[words.index(each) : words.index(each) + 2]
    return [*name.split(), *words, f"{flag}={value}"]


def option_cases():
    for name in USUAL:
        hints = get_type_hints(command_named(name).callback)
        for parameter in parameters(name):
            kinds = set(re.findall(r"\w+", str(hints[parameter.name])))
            for value in WHOLE if "int" in kinds else NUMBERS if "float" in kinds else TEXTS:
                words = with_option(name, parameter, value)
                yield pytest.param(words, id=f"{name} {parameter.name} {value[:20]!a}")


def setting_cases():
    table = budgetlm.describe("default", TINY, tokens=5120, device="cpu").recipe.model_dump()
    leaves = [key.split(".") for key, _ in dotted(table)]
    keys = {".".join(key[:size]) for key in leaves for size in (1, 2, 3)}
    for key in sorted(keys | {"short", "short.below_tokens", "short.model", "extends"}):
        kept = set_flags({k: v for k, v in TINY.items() if not f"{k}.".startswith(f"{key}.")})
        usual = shlex.split(USUAL["train"].removesuffix(SMALL))
        for value in SETTINGS:
            words = ["train", *usual, *kept, "--set", f"{key}={value}"]
            yield pytest.param(words, id=f"{key}={value[:20]}")


@pytest.fixture
def briefly(monkeypatch):
    def accept(*arguments, **options):
        raise Accepted

    def first_seed_only(self, progress, run_next=TaskRunner.run_next):
        return accept() if self.results or self.settings.epochs > 1 else run_next(self, progress)

    before_step(monkeypatch, lambda module: module.has_stepped and accept())
    monkeypatch.setattr(TaskRunner, "run_next", first_seed_only)
    monkeypatch.setattr(ProcessGroup, "started", accept)
    monkeypatch.setattr(executors.Local, "start", accept)
    monkeypatch.setattr(setting, "made_up_corpus", accept)
    monkeypatch.setattr(probes, "STEPS_S", 0.0)


def test_every_command_is_tried():
    commands = COMMANDS.commands
    names = {*commands, *(f"leaderboard {name}" for name in commands["leaderboard"].commands)}
    assert names - USUAL.keys() == {"doctor", "leaderboard", "leaderboard tracks"}


# Nothing here is on the same track as `run`, or is a reference.
@pytest.mark.parametrize("name", sorted(USUAL.keys() - {"compare", "leaderboard add-reference"}))
def test_the_usual_values_are_taken(name, here, briefly, command):
    with suppress(Accepted):
        code, _, err = command(*name.split(), *shlex.split(USUAL[name]))
        assert code == 0, err


@pytest.mark.parametrize("words", [*some(option_cases(), 120), *some(setting_cases(), 60)])
def test_a_value_is_taken_or_refused_in_a_few_lines(words, here, briefly, command):
    try:
        code, _, err = command(*words)
    except Accepted:
        return
    assert code in (0, 1, 2) and "[Errno" not in err and "Aborted" not in err
    if code == 2:
        message = err[err.rindex("Error: ") :]
        assert len(message.splitlines()) <= 12 and len(message) < 1500 + 3 * max(map(len, words))
