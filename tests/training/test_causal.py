import pytest
import torch
import torch.nn.functional as F

import budgetlm
from budgetlm import UserError
from budgetlm.data.corpus import open_corpus
from budgetlm.evaluation.finetune.batches import Batch
from budgetlm.evaluation.models.native import NativeBackbone
from budgetlm.model.head.losses import IGNORED
from budgetlm.objective import Masked
from tiny import STEP_TOKENS
from tiny_models import tiny_model, tiny_recipe
from tiny_training import train

CAUSAL = {"objective.kind": "causal"}


@pytest.fixture(scope="module")
def run(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("causal") / "run"
    train(tiny_corpus, folder, CAUSAL, tokens=100 * STEP_TOKENS)
    return budgetlm.load_run(folder)


@pytest.mark.parametrize("name", ["default", "bert"])
def test_no_position_sees_a_later_one_however_it_is_asked(name):
    model, ids = tiny_model(name, **CAUSAL), torch.randint(4, 64, (2, 12))
    alone = torch.stack([model.logits(ids[:, : end + 1])[:, -1] for end in range(12)], dim=1)
    every, attention_mask = torch.arange(12).repeat(2, 1), torch.ones(2, 12, dtype=torch.bool)
    for options in (
        {},
        {"positions": every},
        {"attention_mask": attention_mask},
        {"positions": every, "attention_mask": attention_mask},
    ):
        torch.testing.assert_close(model.logits(ids, **options), alone)


@pytest.mark.learns
def test_it_learns_and_is_validated_on_the_masked_objectives_tokens(run, tiny_corpus):
    assert run.result.val_loss < run.result.unigram_loss - 1
    corpus, spec = open_corpus(tiny_corpus), run.recipe.model
    [(ids, positions, targets)] = run.recipe.objective.validation_batches(corpus, spec, 1000, 1000)
    [masked] = Masked().validation_batches(corpus, spec, 1000, 1000)
    used = targets != IGNORED
    assert torch.equal(
        targets[used],
        masked.targets[masked.positions > 0][masked.targets[masked.positions > 0] >= 0],
    )
    assert torch.equal(ids.gather(1, positions + 1)[used], targets[used])
    logits = run.load_model().logits(ids, positions)
    assert F.cross_entropy(logits[used], targets[used]).item() == pytest.approx(
        run.result.val_loss, 1e-4
    )


def test_pooling_by_one_token_reads_the_last_real_one():
    model, ids = tiny_model("default", **CAUSAL), torch.randint(4, 64, (2, 9))
    backbone = NativeBackbone(model.encoder, tiny_recipe("default", **CAUSAL))
    backbone.keep_first_only()
    attention_mask = torch.arange(9) < torch.tensor([[9], [4]])
    batch = Batch(**dict.fromkeys(Batch._fields) | {"ids": ids, "attention_mask": attention_mask})
    torch.testing.assert_close(backbone(batch)[0][:, 0], model.encoder(ids)[[0, 1], [8, 3]])


def test_a_masked_phase_can_follow(run, tmp_path):
    budgetlm.train(init=run.folder, recipe="default", tokens=10_000, out=tmp_path, device="cpu")
    assert budgetlm.fill(tmp_path, "The red [MASK]").predictions


def test_what_cannot_work_is_refused(run):
    with pytest.raises(UserError, match="next token"):
        budgetlm.fill(run.folder, "The red [MASK]")
    with pytest.raises(UserError, match=r"causal objective needs model\.causal"):
        tiny_recipe("default", **CAUSAL, **{"model.causal": False})
