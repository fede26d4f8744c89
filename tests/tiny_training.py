"""Short real trainings, with a way in before each step."""

import signal

import pytest
from safetensors.torch import load_file

import budgetlm
from budgetlm.training.module import Pretraining
from tiny import STEP_TOKENS, TINY, VARIED


def train(data, out, changes=None, **options):
    usual = VARIED | {"device": "cpu"}
    usual |= {} if "seconds" in options else {"tokens": 20 * STEP_TOKENS}
    return budgetlm.train(data=data, out=out, overrides=TINY | (changes or {}), **usual | options)


def weights(folder):
    return load_file(folder / "model.safetensors")


def before_step(monkeypatch, action):
    step = Pretraining.training_step

    def training_step(self, tick):
        action(self)
        return step(self, tick)

    monkeypatch.setattr(Pretraining, "training_step", training_step)


def interrupted(data, out, changes=None, number=signal.SIGTERM, **options):
    """The result of a run that is signalled during its sixth step."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(budgetlm.Interrupted) as caught:
        before_step(patch, lambda module: module.clock.steps == 5 and signal.raise_signal(number))
        train(data, out, changes, **options)
    assert caught.value.signal == number
    return caught.value.result


def as_if_killed(folder):
    """Take a finished run back to just before its result was stored."""
    for name in "result.json", "checksums.json":
        (folder / name).unlink()
