"""The example of docs/extending.md, installed by pip, and packages that are at fault."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import budgetlm
from budgetlm import UserError
from budgetlm.model import plugins
from budgetlm.model.flops import macs_per_token
from budgetlm.model.mask import Mask
from budgetlm.model.site import ForwardContext
from budgetlm.testing import CONTRACT
from evaluation import toy
from tiny import STEP_TOKENS, TINY, VARIED
from tiny_models import SLOTS, tiny_model, tiny_recipe
from tiny_training import train

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
CODE, PROJECT, RECIPE, *_ = re.findall(r"```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL)
POOLING = {"model.mixer.kind": "pooling", "model.position.kind": "learned"}
OLD_KINDS = {f"model.{slot}.kind": f"old_{slot}" for slot in SLOTS}


def place(site, code=CODE, package="first", kind="pooling", target="pooling:Pooling"):
    (site / "pooling.py").write_text(code)
    declare(site, {"mixer": f"{kind} = {target}"}, package)


def declare(site, entry_points, package="first"):
    (info := site / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    groups = (f"[budgetlm.{slot}]\n{line}\n" for slot, line in entry_points.items())
    (info / "entry_points.txt").write_text("".join(groups))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which is forgotten afterwards."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith(("pooling", "plugin_"))]:
        del sys.modules[name]
    plugins._adapter.cache_clear()
    plugins.LOADED.clear()


@pytest.fixture
def old_kinds(site):
    """A recipe with a plug-in written for 0.1 in every slot."""
    shutil.copy(HERE / "plugin_old_kinds.py", site)
    declare(site, {slot: f"old_{slot} = plugin_old_kinds:Old{slot.title()}" for slot in SLOTS})
    return tiny_recipe("vanilla", **OLD_KINDS)


@pytest.mark.slow
@pytest.mark.learns
def test_the_example_installs_trains_and_exports(site, tiny_corpus, tmp_path, command):
    (source := tmp_path / "source").mkdir()
    (source / "pooling.py").write_text(CODE)
    (source / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "pooling.toml").write_text(RECIPE)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, source]
    subprocess.run(pip, check=True)

    options = {"overrides": TINY, "data": tiny_corpus, "device": "cpu", "out": tmp_path / "run"}
    result = budgetlm.train(
        tokens=150 * STEP_TOKENS, recipe=tmp_path / "pooling.toml", **options | VARIED
    )
    assert result.val_loss < result.unigram_loss - 0.5
    run = budgetlm.load_run(tmp_path / "run")
    assert run.recipe.model_dump()["model"]["mixer"] == {"kind": "pooling", "window": 5}
    assert (
        json.loads((run.folder / "env.json").read_text())["versions"]["budgetlm-pooling"] == "0.1"
    )
    mixer, x = run.load_model().encoder.stack.blocks[0].mixer, torch.randn(1, 9, 32)
    pooled = torch.nn.functional.avg_pool1d(x.mT, 5, 1, 2).mT
    torch.testing.assert_close(mixer(x, ForwardContext(), None), mixer.output(pooled - x))

    (tmp_path / "board" / "results").mkdir(parents=True)
    assert "package budgetlm-pooling" in str(
        command("leaderboard", "add", run.folder, "--board", tmp_path / "board")
    )

    assert budgetlm.export(run.folder, tmp_path / "out").remote_code
    layers = (tmp_path / "out" / "layers_budgetlm.py").read_text()
    assert "class Pool(" in layers and not re.search("(from|import) (pooling|budgetlm\\.)", layers)


@pytest.mark.slow
def test_the_example_passes_the_contract(site, tmp_path, monkeypatch):
    place(site)
    (tmp_path / "pooling.toml").write_text(RECIPE)
    monkeypatch.chdir(tmp_path)
    for check in CONTRACT:
        check("pooling.toml")


@pytest.mark.slow
def test_kinds_written_for_the_first_release_pass_the_contract(old_kinds):
    for check in CONTRACT:
        check(old_kinds)


@pytest.mark.slow
def test_plug_ins_in_every_slot_train_fine_tune_and_export(old_kinds, tiny_corpus, tmp_path):
    train(tiny_corpus, tmp_path / "run", OLD_KINDS, recipe="vanilla", tokens=3 * STEP_TOKENS)
    data = toy.write_glue(tmp_path / "glue")
    found = budgetlm.evaluate(tmp_path / "run", tasks="sst2", data=data, **toy.ONE_PASS)
    assert not found.failed and list(found.tasks) == ["sst2"]
    assert budgetlm.export(tmp_path / "run", tmp_path / "out").largest_difference < 1e-4


def test_multiplies_wins_over_an_inherited_count(old_kinds):
    embedding = old_kinds.build_model().encoder.embedding
    assert macs_per_token(embedding, 32) == embedding.macs_per_token(32) + 1000


def test_a_mixers_openings_decide_which_positions_it_takes(old_kinds):
    tiny_recipe("vanilla", **OLD_KINDS | {"model.position.kind": "alibi"})
    with pytest.raises(UserError, match="which no layer has"):
        tiny_recipe("vanilla", **OLD_KINDS | {"model.position.kind": "rotary"})


@pytest.mark.parametrize("slot", ["embedding", "mixer", "ffn", "residual", "stack"])
def test_a_plug_in_that_may_mix_tokens_refuses_documents_by_name(old_kinds, slot):
    encoder = tiny_model("vanilla", **{f"model.{slot}.kind": f"old_{slot}"}).encoder
    ids = torch.ones(1, 4, dtype=torch.long)
    with pytest.raises(ValueError, match=rf"(?i)^the old_{slot} {slot} cannot obey"):
        encoder(ids, Mask(document_ids=ids))


@pytest.mark.slow
def test_an_objective_that_adds_modules_exports_with_them(site, tiny_corpus, tmp_path):
    import transformers

    shutil.copy(HERE / "plugin_objective.py", site)
    declare(site, {"objective": "refined = plugin_objective:Refined"})
    changes = {"objective.kind": "refined"}
    train(tiny_corpus, tmp_path / "run", changes, recipe="bert", tokens=3 * STEP_TOKENS)
    out = tmp_path / "out"
    assert budgetlm.export(tmp_path / "run", out).remote_code
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(out, trust_remote_code=True)
    ids, model = torch.randint(64, (2, 9)), budgetlm.load_run(tmp_path / "run").load_model()
    torch.testing.assert_close(loaded(ids).logits, model.logits(ids))
    assert "A refined language model" in (out / "README.md").read_text()


def test_a_kind_can_stand_in_some_layers_and_is_imported_only_when_named(site):
    place(site)
    tiny_recipe("default", **{"model.depth": 2})
    assert "pooling" not in sys.modules
    recipe = tiny_recipe("default", **{"model.layers": [{"at": [1], "mixer": {"kind": "pooling"}}]})
    again = type(recipe).model_validate_json(recipe.model_dump_json())
    names = [type(block.mixer).__name__ for block in again.build_model().encoder.stack.blocks]
    assert again == recipe and names == ["Pool", "NeighbourAttention", "NeighbourAttention"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.mixer.windw": 3}, r"no key model\.mixer\.windw\. Did you mean window"),
        ({"model.mixer.window": 0}, r"model\.mixer\.window should be greater than 0"),
        ({"model.mixer.window": 99}, "longer than a sequence"),
        ({"model.mixer.kind": "poolin"}, "Did you mean pooling"),
        ({"model.position.kind": "rotary"}, "which no layer has"),
    ],
)
def test_its_keys_are_checked_like_any_other(site, changes, message):
    place(site)
    with pytest.raises(UserError, match=message):
        tiny_recipe("default", **POOLING | changes)


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        ([{"code": "import absent_library"}], "of first cannot be imported.*absent_library"),
        ([{"target": "pooling:Pool"}], "must be a subclass of budgetlm.model.mixer.base.MixerKind"),
        ([{"code": CODE.replace('"pooling"', '"pool"')}], "must declare kind"),
        ([{}, {"package": "second"}], "of first and second is ambiguous"),
        ([], "has no kind pooling.*package"),
    ],
)
def test_a_faulty_or_absent_package_is_named(site, packages, message):
    for options in packages:
        place(site, **options)
    with pytest.raises(UserError, match=message):
        tiny_recipe("default", **POOLING)


def test_a_package_cannot_replace_a_shipped_kind(site):
    place(site, code="raise SystemExit", kind="attention")
    assert type(tiny_recipe("vanilla", **{"model.depth": 1}).model.mixer).__name__ == "Attention"
