"""The example of docs/extending.md, installed by pip, and packages that are at fault."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import budgetlm
from budgetlm import UserError
from budgetlm.exporting.bundle import model_source
from budgetlm.model import plugins
from budgetlm.model.site import ForwardContext
from tiny import STEP_TOKENS, TINY, VARIED
from tiny_models import tiny_recipe

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
CODE, PROJECT, RECIPE = re.findall(r"```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL)
POOLING = {"model.mixer.kind": "pooling", "model.position.kind": "learned"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which is forgotten afterwards."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith("pooling")]:
        del sys.modules[name]
    plugins._adapter.cache_clear()
    plugins.LOADED.clear()


def place(site, code=CODE, package="first", kind="pooling", target="pooling:Pooling"):
    (site / "pooling.py").write_text(code)
    (info := site / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[budgetlm.mixer]\n{kind} = {target}\n")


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
    torch.testing.assert_close(mixer(x, ForwardContext(None, None), None), pooled - x)

    (tmp_path / "board" / "results").mkdir(parents=True)
    assert "package budgetlm-pooling" in str(
        command("leaderboard", "add", run.folder, "--board", tmp_path / "board")
    )

    assert budgetlm.export(run.folder, tmp_path / "out").remote_code
    layers = (tmp_path / "out" / "layers_budgetlm.py").read_text()
    assert "class Pool(" in layers and not re.search("(from|import) (pooling|budgetlm\\.)", layers)


@pytest.mark.parametrize(
    ("imports", "use", "fault"),
    [
        ("from pooling.parts import HALF", "HALF", None),
        ("from .parts import HALF", "HALF", None),
        ("from . import parts", "parts.HALF", "cannot follow"),
        ("from .parts import HALF as H", "H", "cannot follow"),
        ("from .parts import Block", "Block", "both define Block"),
    ],
)
def test_an_export_follows_a_package_into_its_other_files(site, imports, use, fault):
    place(site)
    (site / "pooling.py").unlink()
    (site / "pooling").mkdir()
    (site / "pooling" / "parts.py").write_text(
        "HALF, Block = 0.5, 1\n" if fault else "HALF = 0.5\n"
    )
    (site / "pooling" / "__init__.py").write_text(
        f"{imports}\n" + CODE.replace("- x,", f"- {use} * x,")
    )
    spec = tiny_recipe("default", **POOLING).model
    if fault:
        with pytest.raises(UserError, match=fault):
            model_source(spec)
    else:
        assert "\nHALF = 0.5\n" in model_source(spec) and ".parts" not in model_source(spec)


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
        ({"model.mixer.window": 99}, "longer than a row"),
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
