import torch

import budgetlm
from budgetlm.clock import Budget
from budgetlm.evaluation.models.native import NativeModel
from budgetlm.recipe.files import load_table
from budgetlm.recipe.sizing import size
from budgetlm.runtime.devices import named_device
from tiny_training import train, weights

EMBEDDING = "encoder.embedding"


def test_a_short_run_saves_a_small_table_and_counts_rarity(tiny_run):
    run, saved = budgetlm.load_run(tiny_run), weights(tiny_run)
    assert saved[f"{EMBEDDING}.tokens.weight"].std() < 0.0071 < 1 < saved[f"{EMBEDDING}.factor"]
    the, apple = run.tokenizer.encode(" the apple", add_special_tokens=False).ids
    rarity = saved[f"{EMBEDDING}.alignment.rarity"]
    assert 0 < rarity[the] < rarity[apple]


def test_the_untrained_copy_has_the_spellings_but_has_counted_nothing(tiny_run):
    run = budgetlm.load_run(tiny_run)
    floor = NativeModel(run.recipe, run.tokenizer).backbone(0.0).encoder.embedding.alignment
    assert floor.keys.any(1).all() and (floor.rarity == 1).all()
    assert torch.equal(floor.keys, weights(tiny_run)[f"{EMBEDDING}.alignment.keys"])


def test_shared_spelling_reaches_the_table(tiny_corpus, tmp_path):
    tables = []
    for ratio in 0.0, 0.6:
        changes = {"optim.spelling_ratio": ratio, "model.embedding.rescale": False}
        train(tiny_corpus, tmp_path / str(ratio), changes)
        tables.append(weights(tmp_path / str(ratio))[f"{EMBEDDING}.tokens.weight"])
    assert (tables[0] - tables[1]).abs().max() > 0.01


def test_a_day_on_a_gpu_has_none_of_them():
    day = size(load_table("default"), Budget.of(hours=24), named_device("rtx4060")).recipe
    assert not (day.model.embedding.align_pairs or day.model.embedding.rescale)
    assert (day.optim.spelling_ratio, day.optim.weight_decay) == (0, 0.01)
