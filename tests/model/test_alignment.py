import pytest
import torch
from torch.testing import assert_close

from tiny_models import tiny_model


def pair(seed):
    ids = torch.randint(4, 64, (3, 12), generator=torch.Generator().manual_seed(seed))
    return ids, (torch.arange(12) >= torch.tensor([[3], [6], [8]])).long()


def aligning(**changes):
    model = tiny_model("default", **{"model.embedding.align_pairs": True} | changes)
    model.encoder.embedding.alignment.set_keys(torch.randn(64, 128))
    return model.encoder


@pytest.mark.parametrize("seed", range(3))
def test_a_single_text_is_encoded_as_in_pretraining(seed):
    encoder, (ids, segments) = aligning(), pair(seed)
    assert torch.equal(encoder(ids, None, 0 * segments), encoder(ids))
    assert (encoder(ids, None, segments) - encoder(ids)).abs().max() > 0.1


@pytest.mark.parametrize("seed", range(3))
def test_padding_matches_nothing(seed):
    encoder, (ids, segments) = aligning(), pair(seed)
    attention_mask = (torch.arange(24) < 12).expand(3, -1)
    padded = encoder(ids.repeat(1, 2), attention_mask, torch.cat([segments, 0 * segments], dim=1))
    assert_close(padded[:, :12], encoder(ids, None, segments), atol=1e-4, rtol=1e-4)


def test_a_causal_model_matches_only_earlier_tokens():
    encoder, (ids, segments) = aligning(**{"objective.kind": "causal"}), pair(0)
    shorter = encoder(ids[:, :9], None, segments[:, :9])
    assert_close(encoder(ids, None, segments)[:, :9], shorter, atol=1e-4, rtol=1e-4)


def test_a_token_is_told_if_the_other_text_has_its_spelling_and_rare_ones_count_more():
    alignment = aligning().embedding.alignment.requires_grad_(False)
    for weight in alignment.parameters():
        weight.zero_()
    alignment.matches[0, -1] = 1 / 20  # the highest power of the match by spelling
    alignment.rarity[9] = 2
    ids, segments = torch.tensor([[7, 7, 8, 9, 8, 9]]), torch.tensor([[0, 0, 0, 0, 1, 1]])
    told = alignment(torch.zeros(1, 6, 32), ids, None, segments)[0, :, 0]
    assert_close(told, torch.tensor([-0.5, -0.5, 0.5, 2, 0.5, 2]), atol=1e-4, rtol=0)


def test_rescaling_the_table_changes_no_logit_and_can_be_undone():
    model, (ids, _) = tiny_model("default", **{"model.embedding.rescale": True}), pair(0)
    embedding = model.encoder.embedding
    before, table = model.logits(ids), embedding.tokens.weight.clone()
    embedding.finish_pretraining()
    assert 0.0035 < embedding.tokens.weight.std() < 0.0071
    assert torch.equal(model.logits(ids), before)
    embedding.start_pretraining()
    assert torch.equal(embedding.tokens.weight, table)
