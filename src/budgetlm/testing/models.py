"""Any recipe shrunk, with a model and a batch to try it on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from budgetlm.model.encoder import LanguageModel
from budgetlm.objective.examples import Examples, Inputs, Vocabulary
from budgetlm.recipe import Recipe
from budgetlm.recipe.description import sized_recipe
from budgetlm.recipe.files import RecipeSource, load_table
from budgetlm.runtime.hardware import to_device

VOCABULARY = Vocabulary(size=64, mask=3, special=(0, 1, 2, 3))
_SIZES = {
    "model.depth": 4,  # room for any stack
    "model.width": 32,
    "model.heads": 2,
    "model.length": 32,
    "model.vocab_size": VOCABULARY.size,
    "batch.size": 8,
}


def tiny_recipe(recipe: RecipeSource, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Shrink a recipe to 4 layers of width 32, and then apply `overrides`."""
    pinned = load_table(recipe)["model"].keys() & {"ffn_width", "head_dim"}
    sizes = _SIZES | {f"model.{key}": 16 for key in pinned}
    return sized_recipe(recipe, sizes | dict(overrides or {}))


def random_model(recipe: Recipe) -> LanguageModel:
    """Build a model with every weight disturbed, since a branch at zero would hide its faults."""
    torch.manual_seed(0)
    model = recipe.build_model()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def random_examples(recipe: Recipe) -> Examples:
    """Make the objective's inputs and targets for four sequences of random tokens."""
    shape, first = (4, recipe.model.length), len(VOCABULARY.special)
    sequences = np.random.default_rng(0).integers(first, VOCABULARY.size, shape)
    return recipe.language_objective("check").examples(sequences, VOCABULARY, seed=0, first_index=0)


def training_loss(recipe: Recipe, model: LanguageModel, examples: Examples) -> Tensor:
    """Return the sum of all the objective's losses, on the model's device."""
    objective = recipe.language_objective("check")
    batch = Inputs(examples, None, objective.noise(examples.ids.shape, 0, 0))
    summed, others = objective.losses(model, to_device(batch, next(model.parameters()).device))
    return sum(others, summed)
