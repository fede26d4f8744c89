"""What a benchmark trains: a recipe whose steps are all alike, on made-up text."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from budgetlm.data.corpus import Corpus, open_corpus
from budgetlm.data.prepare.api import prepare
from budgetlm.data.tokenizer import SPECIALS
from budgetlm.objective.masked import Masking
from budgetlm.optim import AdamW
from budgetlm.recipe import Recipe
from budgetlm.recipe.description import USUAL_BUDGET
from budgetlm.recipe.files import Overrides, RecipeSource, load_table, merge, override_table
from budgetlm.recipe.sizing import size
from budgetlm.runtime.devices import device_spec
from budgetlm.runtime.hardware import Hardware
from budgetlm.training.memory import fit_micro_batch, require_room
from budgetlm.training.step import TrainingStep

USUAL = {
    "cpu": ({"depth": 4, "width": 256, "vocab_size": 8192}, 32),
    "cuda": ({"depth": 16, "width": 768, "vocab_size": 32_768}, 1024),
}
"""By device: the shape where a recipe leaves it open, and the batch size unless `--set` has one."""
DOCUMENTS, DOCUMENT_TOKENS = 100, 2000


def steady_recipe(recipe: RecipeSource, overrides: Overrides, hardware: Hardware) -> Recipe:
    """Resolve a recipe with every step alike: no ramp, no warm-up, and the mean masking rate."""
    shape, batch_size = USUAL[hardware.device.type]
    table = load_table(recipe, overrides)
    if isinstance(table["model"], dict):
        table["model"] = shape | table["model"]
    if isinstance(asked := override_table(overrides).get("batch", {}), dict):
        table = merge(table, {"batch": {"size": asked.get("size", batch_size)}})
    found = size(table, USUAL_BUDGET, device_spec(hardware)).recipe
    objective = found.language_objective("benchmark")
    require_room(found.params, hardware)
    steady = {
        "batch": found.batch.model_copy(update={"ramp": 0.0}),
        "schedule": found.schedule.model_copy(update={"warmup": 0.0}),
    }
    if isinstance(objective, Masking):
        rates = {"rate": objective.mean_rate, "final_rate": None}
        steady["objective"] = objective.model_copy(update=rates)
    return found.model_copy(update=steady)


def with_whole_softmax(recipe: Recipe) -> Recipe:
    objective = recipe.objective.model_copy(update={"candidates": 0})
    return recipe.model_copy(update={"objective": objective})


def with_adamw(recipe: Recipe) -> Recipe:
    if isinstance(recipe.optim, AdamW):
        return recipe
    shared = recipe.optim.model_dump(include={"betas", "eps", "weight_decay", "clip"})
    return recipe.model_copy(update={"optim": AdamW(lr=3e-4, **shared)})


def with_micro_batch(recipe: Recipe, corpus: Corpus, hardware: Hardware) -> Recipe:
    """Set a micro-batch that divides the batch, with room for a peer of twice the memory."""
    with hardware.in_use():
        step = TrainingStep.for_timing(with_whole_softmax(recipe), hardware, corpus)
        most = fit_micro_batch(step, share=0.4)
    micro = next(n for n in range(most, 0, -1) if recipe.batch.size % n == 0)
    return recipe.model_copy(update={"batch": recipe.batch.model_copy(update={"micro": micro})})


def made_up_corpus(folder: Path, vocab_size: int) -> Corpus:
    """Prepare a corpus of one-token words whose frequencies follow Zipf's law."""
    words = [*SPECIALS, *map(str, range(vocab_size - len(SPECIALS)))]
    tokenizer = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(words)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    uniform = np.random.default_rng(0).random((DOCUMENTS, DOCUMENT_TOKENS))
    ranks = ((vocab_size - len(SPECIALS)) ** uniform).astype(int)
    (text := folder / "text").mkdir()
    for number, document in enumerate(ranks):
        (text / f"{number}.txt").write_text(" ".join(map(str, document)), encoding="utf-8")
    prepare(text, folder / "corpus", tokenizer=folder / "tokenizer.json")
    return open_corpus(folder / "corpus")
