"""A recipe is a stock class only while it equals that class's canonical spec."""

import pytest

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.exporting.stock import stock_export
from budgetlm.spec import Spec
from tiny_models import SLOTS, tiny_recipe

FREE = {"bias", "init.fan_in", "init.zero_outputs", "mixer.qk_centre", "stack.sparse_last"}


def is_stock(recipe, spec):
    special = SpecialIds(0, 1, 2, 3, (0, 1, 2, 3))
    return stock_export(spec, recipe.objective, {}, special) is not None


def with_key(spec, key, value):
    first, _, rest = key.partition(".")
    inner = with_key(getattr(spec, first), rest, value) if rest else value
    return spec.model_copy(update={first: inner})


def switches(spec, prefix=""):
    for key, value in spec:
        if isinstance(value, Spec):
            yield from switches(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            yield prefix + key, value


@pytest.mark.parametrize(
    ("name", "free"), [("bert", FREE | {"embedding.segments"}), ("portable", FREE)]
)
def test_only_switches_that_the_class_has_or_that_change_no_output_keep_it_stock(name, free):
    recipe = tiny_recipe(name)
    flipped = {key: with_key(recipe.model, key, not on) for key, on in switches(recipe.model)}
    assert {key for key, spec in flipped.items() if is_stock(recipe, spec)} == free


@pytest.mark.parametrize("name", ["bert", "portable"])
def test_a_key_that_is_added_later_is_not_stock(name):
    recipe = tiny_recipe(name)
    assert is_stock(recipe, recipe.model)
    for key in ["window", *(f"{table}.window" for table in ("init", *SLOTS))]:
        assert not is_stock(recipe, with_key(recipe.model, key, 512)), key
