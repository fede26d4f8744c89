"""Replaced-token detection."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import budgetlm
from budgetlm.data.corpus import open_corpus
from budgetlm.io.text import compact
from budgetlm.objective.examples import Inputs
from budgetlm.objective.replaced import _drawn
from budgetlm.objective.stream import CorpusStream
from tiny import STEP_TOKENS
from tiny_models import examples, tiny_model, tiny_recipe
from tiny_training import interrupted, train, weights


def test_the_loss_is_that_of_a_plain_loop():
    objective, model = tiny_recipe("electra").objective, tiny_model("electra")
    ids, positions, targets = batch = examples("electra")
    noise = objective.noise(ids.shape, 0, 0)
    chances = model.logits(ids, positions).softmax(-1)
    for row in range(4):  # so that some guesses are right, and count as original
        noise[row, positions[row, 0]] = chances[row, 0].cumsum(0)[targets[row, 0]].item() - 1e-5
    filled, original = ids.clone(), ids.scatter(1, positions, targets)
    for row, slot in np.ndindex(positions.shape):
        place = positions[row, slot]
        filled[row, place] = (chances[row, slot].cumsum(0) <= noise[row, place]).sum()
    replaced = (filled != original).float()
    assert 0 < replaced.sum() <= positions.numel() - 4
    detection = F.binary_cross_entropy_with_logits(model.detect(filled)[0], replaced)
    summed, others = objective.losses(model, Inputs(batch, None, noise))
    assert_close((summed, *others), (model(*batch)[0], 50 * detection))


def test_guesses_follow_the_generators_probabilities():
    logits = torch.tensor([0.5, 0.0, 0.125, 0.375]).log().expand(64, 4)
    assert _drawn(logits, torch.arange(64) / 64).bincount().tolist() == [32, 0, 8, 24]


@pytest.mark.parametrize("candidates", [0, 16])
def test_sequences_that_pad_a_compiled_pass_count_for_nothing(tiny_corpus, candidates):
    corpus = open_corpus(tiny_corpus)
    changes = {"model.vocab_size": -(-corpus.vocab_size // 64) * 64}
    changes["objective.candidates"] = candidates
    recipe, model = tiny_recipe("electra", **changes), tiny_model("electra", **changes)
    stream = CorpusStream(corpus, recipe.model, recipe.batch.size)
    plain, padded = (
        next(recipe.objective.micro_batches(stream, range(3, 6), [range(3, 6)], 0.9, pad_to))
        for pad_to in (None, 8)
    )
    assert (plain.sample is None) == (not candidates)
    assert_close(recipe.objective.losses(model, padded), recipe.objective.losses(model, plain))


@pytest.mark.learns
@pytest.mark.slow
def test_the_encoder_learns_to_spot_a_wrong_word(tiny_corpus, tmp_path):
    result = train(tiny_corpus, tmp_path, recipe="electra", tokens=400 * STEP_TOKENS)
    assert result.val_loss < result.unigram_loss - 0.5
    run = budgetlm.load_run(tmp_path)
    texts = [f"The blue sky is near the red {noun}. The" for noun in ("apple", "snow")]
    ids = torch.tensor([run.tokenizer.encode(text).ids for text in texts])
    right, wrong = run.load_model().detect(ids)[0][:, 7:9].amax(1)
    assert wrong > right + 1
    assert budgetlm.fill(tmp_path, "The red [MASK] is").text == "The red apple is"


@pytest.mark.slow
def test_neither_a_resume_nor_the_micro_batch_changes_what_is_learned(tiny_corpus, tmp_path):
    options = {"recipe": "electra", "precision": "fp32", "tokens": 8 * STEP_TOKENS}
    train(tiny_corpus, tmp_path / "whole", **options)
    interrupted(tiny_corpus, tmp_path / "parts", {"batch.micro": 3}, **options)
    budgetlm.resume(tmp_path / "parts")
    assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=5e-3, rtol=0)


def test_a_generator_and_its_objective_need_each_other(tiny_run, tmp_path):
    with pytest.raises(budgetlm.UserError, match=r"cannot train a model with model\.generator"):
        budgetlm.describe("default", {"model.generator.share": 0.5})
    with pytest.raises(budgetlm.UserError, match=r"replaced objective needs model\.generator"):
        budgetlm.train(tokens=10**5, init=tiny_run, recipe="electra", out=tmp_path)


def test_the_plan_counts_the_generator(tiny_corpus, tmp_path, capsys):
    result = train(tiny_corpus, tmp_path, recipe="electra", tokens=3 * STEP_TOKENS)
    assert f" {compact(result.params.total)} parameters" in capsys.readouterr().err
