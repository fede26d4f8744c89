import json
import shlex

import pytest

import budgetlm
from budgetlm import UserError
from budgetlm.clock import Budget
from budgetlm.planning import api, probes
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.training import memory
from budgetlm.training.step import TrainingStep
from made_up_study import write_study
from tiny import TINY, FakeTime, set_flags
from tiny_models import tiny_recipe


@pytest.fixture(autouse=True)
def _native_precision(monkeypatch):
    """A GPU's memory is probed in bf16, which takes a minute on a CPU that has to emulate it."""
    monkeypatch.setattr(api, "Hardware", lambda device, precision: choose_hardware("cpu"))


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(probes, "tokens_per_s", lambda recipe, hardware: 1000.0)
    monkeypatch.setattr(probes, "latency_ms", lambda recipe, hardware: float(recipe.model.depth))


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["a4000", "RTX A6000"])
def test_a_day_on_crammings_gpus_lands_near_its_size(gpu, command):
    found = json.loads(command("plan", "--hours", 24, "--gpu", gpu, "--json")[1])
    assert 50e6 < found["params"]["total"] < 150e6 and 2e9 < found["tokens"] < 2e10
    assert 20 * found["params"]["total"] < found["memory_bytes"] < (16e9 if "4" in gpu else 48e9)
    assert found["disk_bytes"] > 2 * found["tokens"] and found["download_bytes"] > found["tokens"]
    assert found["measured"] == [] and found["latency_ms"] is None


@pytest.mark.slow
def test_train_makes_the_planned_choice(untimed, command, tiny_corpus, tmp_path):
    flags = "--tokens", 10_000, "--data", tiny_corpus, "--device", "cpu"
    found = json.loads(command("plan", *flags, *set_flags({"model.length": 32}), "--json")[1])
    assert command(*shlex.split(found["command"])[1:], "--out", tmp_path)[0] == 0
    assert budgetlm.load_run(tmp_path).recipe.model_dump(mode="json") == found["recipe"]
    assert found["seconds"] == 10 and found["download_bytes"] == 0


def test_a_recipe_object_is_planned_with_a_command_that_names_it(untimed):
    recipe = tiny_recipe("variants/switch")
    planned = budgetlm.plan(minutes=1, recipe=recipe, device="cpu")
    assert planned.recipe.with_model(vocab_size=recipe.model.vocab_size) == recipe
    words = shlex.split(planned.command)
    assert budgetlm.describe(words[words.index("--recipe") + 1]).recipe == recipe


def test_speed_counts_an_update_for_each_step_and_a_pass_for_each_micro_batch():
    recipe = tiny_recipe("default", **{"batch.size": 32, "batch.micro": 8})
    speed = probes.tokens_per_s(recipe, choose_hardware("cpu"), FakeTime(tick=0.5))
    assert speed == pytest.approx(32 * TINY["model.length"] / (4 * 0.5 + 0.5))


@pytest.mark.parametrize("name", ["vanilla", "variants/funnel", "variants/evolved"])
def test_memory_is_estimated_even_for_a_stack_that_cannot_have_one_layer(name):
    deep = {"model.depth": 12}
    recipe, cpu = tiny_recipe(name, **deep), choose_hardware("cpu")
    whole = memory.bytes_per_sequence(TrainingStep.for_timing(recipe, cpu))
    planned = budgetlm.plan(
        hours=1, gpu="rtx4090", device="cpu", recipe=name, overrides=TINY | deep
    )
    assert planned.memory_bytes > 20 * planned.params.total
    assert probes._bytes_per_sequence(recipe, cpu) == pytest.approx(whole, rel=0.15)


@pytest.mark.slow
def test_caps_hold_the_model_back_and_reach_the_command(untimed):
    day = {"hours": 24, "gpu": "rtx4090", "device": "cpu"}
    small = budgetlm.plan(**day, max_params=30e6)
    assert 15e6 < small.params.total <= 30e6
    quick = budgetlm.plan(**day, max_latency_ms=6.5)
    assert quick.latency_ms == 6 and "--set model.depth=6 --set model.width=384" in quick.command
    with pytest.raises(UserError, match="smallest model on offer"):
        budgetlm.plan(**day, max_params=1000)


@pytest.mark.slow
def test_a_study_chooses_the_size_and_says_when_it_is_left_behind(untimed, tmp_path):
    def hungry_for_size(depth, params, tokens, seed):
        return ((1e10 / params) ** (0.3 / 0.2) + 1e9 / tokens) ** 0.2

    shapes = {str(width): (2, width) for width in (64, 128, 1024, 4096)}
    budgets = [Budget(tokens=10**power) for power in (2, 4, 7)]
    write_study(tmp_path, shapes, budgets, hungry_for_size, seeds=1)
    options = {"tokens": 10**6, "device": "cpu", "max_params": 5e6}
    usual, fitted = budgetlm.plan(**options), budgetlm.plan(**options, study=tmp_path)
    assert fitted.params.non_embedding > 2 * usual.params.non_embedding
    assert "within" in fitted.measured[0]
    expected = hungry_for_size(0, fitted.params.non_embedding, 10**6, 0)
    assert fitted.predicted_loss == pytest.approx(expected, rel=0.01)
    beyond = budgetlm.plan(**options | {"tokens": 10**9}, study=tmp_path)
    assert "outside" in beyond.extrapolated[0]
    third = {"model.layers": [{"every": 3, "ffn_width": 64}]}
    assert budgetlm.plan(**options, study=tmp_path, overrides=third).recipe.model.depth >= 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--gpu", "rtx409"], "Did you mean rtx4090"),
        (["--gpu", "rtx3060", "--recipe", "shapes/tay/xl-32l"], "has 12.0 GB"),
        (["--study", "."], "no study.json"),
        (["--max-params", "0"], "above zero"),
    ],
)
def test_mistakes_are_named(command, arguments, cause):
    code, _, err = command("plan", "--hours", 1, *arguments)
    assert code == 2 and cause in err
