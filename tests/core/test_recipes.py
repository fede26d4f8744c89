import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from budgetlm import UserError, describe
from budgetlm.cli import app
from budgetlm.recipe import recipe_hash
from budgetlm.recipe.files import merge

CLEAN = 'extends = "crammed"\ndescription = "café"\n\n[model]\ndepth = 3\n'


def written(tmp_path, content, name="mine.toml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_recipe_extends_a_file_beside_it(tmp_path):
    written(tmp_path, CLEAN, "parent.toml")
    child = written(tmp_path, 'extends = "parent.toml"\nmodel.width = 128')
    recipe = describe(child, ["optim.lr=.5", "model.bias=True"]).recipe
    assert (recipe.name, recipe.description, recipe.optim.lr) == ("mine", "", 0.5)
    model = recipe.model
    assert (model.depth, model.heads, model.ffn_width, model.bias) == (3, 2, 256, True)


def test_a_changed_kind_replaces_its_table_whatever_the_order():
    optim = describe("crammed", ["optim.lr=0.02", "optim.kind=muon"]).recipe.optim
    assert (optim.kind, optim.lr, optim.eps) == ("muon", 0.02, 1e-8)
    assert describe("crammed", ["optim.kind=adamw"]).recipe.optim.eps == 1e-12


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), CLEAN[:-1]],
)
def test_a_file_as_editors_save_it_gives_the_same_recipe(tmp_path, content):
    assert describe(written(tmp_path, content)) == describe(written(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.replace('"', "\u201c"), "line 1"),
        ("", "holds no recipe"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = ["bert", "crammed"]', "one name"),
        ('extends = "cramed"', "Did you mean crammed?"),
        ('extend = "bert"', "Did you mean extends?"),
        ("schema = 2", "newer budgetlm"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested past"),
        ("#" * 200_000, "limit of 100,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    with pytest.raises(UserError, match=re.escape(words)):
        describe(written(tmp_path, content))


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.depht=4", "no key model.depht. Did you mean depth?"),
        ("depth=4", "Did you mean model.depth?"),
        ("model.ffn.activaton=relu", "no key model.ffn.activaton. Did you mean activation?"),
        ("model.ffn.kind=gate", "Did you mean gated?"),
        ("model.ffn=gated", "model.ffn takes a table"),
        ("model=3", "model takes a table"),
        ("model.depth=0", "model.depth should be greater than 0"),
        ("model.depth=four", "model.depth should be a valid integer"),
        ("model.width=1e9", "model.width should be"),
        ("optim.lr=nan", "optim.lr should be a finite"),
        ("model.head_dim=7", "even model.head_dim"),
        ("schedule.warmup=0.9", "add up to more than 1"),
        ("model.layers=[{at=[99]}]", "names none of"),
        ("model.depth", "KEY=VALUE"),
    ],
)
def test_a_bad_key_is_named(override, words):
    with pytest.raises(UserError, match=re.escape(words)) as caught:
        describe("default", [override])
    assert len(str(caught.value)) < 300


def test_the_hash_follows_only_what_is_learned():
    def hashed(*overrides):
        return recipe_hash(describe("bert", overrides).recipe.model_dump(mode="json"))

    assert hashed() == hashed("batch.micro=4", "name=other") != hashed("batch.size=4")


def test_what_recipes_prints_is_a_recipe_file(tmp_path):
    arguments = ["recipes", "default", "--set", 'model.layers=[{every=2,ffn={kind="dense"}}]']
    path = written(tmp_path, CliRunner().invoke(app, arguments).stdout)
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert describe(path).recipe.model_dump(mode="json") == printed["recipe"]


TABLES = st.recursive(
    st.dictionaries(st.sampled_from(["a", "b", "kind"]), st.integers(0, 1)),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(TABLES, TABLES)
def test_merging_twice_changes_nothing_and_alters_neither_table(parent, child):
    before = json.dumps([parent, child])
    merged = merge(parent, child)
    assert merge(merged, child) == merged and merged.keys() >= child.keys()
    assert json.dumps([parent, child]) == before
