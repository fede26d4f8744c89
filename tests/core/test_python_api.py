"""Every command is a function with the same options."""

import inspect

import pytest
from lightning.pytorch import Callback

import budgetlm
from budgetlm import UserError, leaderboard
from budgetlm.cli import app
from evaluation import toy
from tiny import STEP_TOKENS
from tiny_training import interrupted, train

FUNCTION_NAMES = {"eval": "evaluate", "recipes": "describe", "tracks": "official_tracks"}


def commands():
    for module, group in [(budgetlm, app), (leaderboard, app.registered_groups[0].typer_instance)]:
        for command in group.registered_commands:
            name = command.name or command.callback.__name__
            yield pytest.param(command.callback, module, FUNCTION_NAMES.get(name, name), id=name)


@pytest.mark.parametrize(("command", "module", "name"), list(commands()))
def test_a_command_has_no_option_that_its_function_lacks(command, module, name):
    options = dict(inspect.signature(command).parameters)
    del options["as_json"]
    arguments = inspect.signature(getattr(module, name)).parameters
    assert options.keys() - arguments.keys() == set()
    for key, option in options.items():
        if option.default not in (None, option.empty):
            assert arguments[key].default == option.default, key


def test_a_recipe_object_trains_as_its_name_does(tiny_corpus, tmp_path):
    named = train(tiny_corpus, tmp_path / "named", tokens=4 * STEP_TOKENS)
    recipe = budgetlm.load_run(tmp_path / "named").recipe
    assert isinstance(recipe, budgetlm.Recipe) and budgetlm.describe(recipe).recipe == recipe
    again = train(tiny_corpus, tmp_path / "object", recipe=recipe, tokens=4 * STEP_TOKENS)
    assert (again.recipe_hash, again.val_loss) == (named.recipe_hash, named.val_loss)
    assert budgetlm.describe(recipe, {"model.depth": 5}).recipe.model.depth == 5


class Steps(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.seen.append(module.clock.steps)

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def test_a_callback_sees_every_step_and_keeps_its_state_across_a_resume(tiny_corpus, tmp_path):
    interrupted(tiny_corpus, tmp_path, callbacks=[Steps()], tokens=9 * STEP_TOKENS)
    budgetlm.resume(tmp_path, callbacks=[steps := Steps()])
    assert steps.seen == list(range(1, 10))


def test_job_hours_stops_a_run_early(tiny_corpus, tmp_path):
    assert train(tiny_corpus, tmp_path, job_hours=1e-9).status == "interrupted"
    assert budgetlm.resume(tmp_path, job_hours=1).status == "finished"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"callbacks": [print]}, "Callback objects"),
        ({"callbacks": Steps}, "Callback objects"),
        ({"job_hours": 1, "job_seconds": 1}, "not both"),
        ({"eval_suite": "small"}, "go with --eval"),
        ({"eval": True, "job_hours": 1}, "overrun"),
    ],
)
def test_a_wrong_option_is_refused_before_training(tiny_corpus, tmp_path, options, words):
    with pytest.raises(UserError, match=words):
        train(tiny_corpus, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_can_go_on_to_evaluate(tiny_corpus, tmp_path):
    options = {"eval": True, "eval_suite": "small", "eval_data": tmp_path / "tasks"}
    toy.write_small(tmp_path / "tasks")
    result = train(tiny_corpus, tmp_path / "run", **options)
    assert result.evaluation.model.run_id == result.run_id and result.evaluation.average is not None
