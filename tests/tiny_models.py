"""Any recipe, shrunk."""

from functools import cache

import numpy as np
import torch

from budgetlm.objective.examples import Inputs, Vocabulary
from budgetlm.recipe.description import sized_recipe
from budgetlm.recipe.files import load_table, shipped_recipes
from tiny import TINY

VOCABULARY = Vocabulary(size=64, mask=3, special=(0, 1, 2, 3))


def tiny_recipe(name, **changes):
    return _sized(name, changes) if changes else _unchanged(name)


@cache
def _unchanged(name):
    return _sized(name, {})


def _sized(name, changes):
    pinned = load_table(name)["model"].keys() & {"ffn_width", "head_dim"}
    sizes = {f"model.{key}": 16 for key in pinned} | {"model.vocab_size": 64}
    sizes["model.depth"] = 4 if name.startswith("variants/") else 3  # room for any stack
    return sized_recipe(name, TINY | sizes | changes)


@cache
def unlike_recipes():
    """The shipped recipes, without those that shrink to the very same model and objective."""
    first = {}
    for name in shipped_recipes():
        recipe = tiny_recipe(name)
        first.setdefault(recipe.model_dump_json(include={"model", "objective", "optim"}), name)
    return list(first.values())


def tiny_model(name, **changes):
    """With every weight disturbed, since a branch that starts at zero would hide its faults."""
    torch.manual_seed(0)
    model = tiny_recipe(name, **changes).build_model()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def examples(name):
    rows = np.random.default_rng(0).integers(4, 64, (4, 32))
    return tiny_recipe(name).objective.examples(rows, VOCABULARY, seed=0, first_index=0)


def training_loss(name, model, batch):
    objective = tiny_recipe(name).objective
    inputs = Inputs(batch, None, objective.noise(batch.ids.shape, 0, 0))
    summed, others = objective.losses(model, inputs.to(next(model.parameters()).device))
    return sum(others, summed)


def first_block(name, **changes):
    return tiny_model(name, **changes).encoder.stack.blocks[0]


def projections(attention, x):
    """The queries, keys and values (length, heads, head_dim) of one row."""
    parts = attention.query(x), *attention.key_value(x).chunk(2, dim=-1)
    return [part.unflatten(-1, attention.head_shape) for part in parts]


def plain_attention(attention, x, bias=0):
    """Each head's output (length, heads, head_dim) for one row, by the textbook."""
    query, key, value = projections(attention, x)
    logits = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5 + bias
    return torch.einsum("hqk,khd->qhd", logits.softmax(-1), value)
