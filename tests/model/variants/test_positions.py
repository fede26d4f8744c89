import pytest
import torch
from torch.testing import assert_close

from budgetlm.model.position.alibi import Slopes
from budgetlm.model.site import ForwardContext
from tiny_models import first_block, plain_attention, projections, tiny_model

CPU = torch.device("cpu")


@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_the_relative_bias_is_that_of_t5(objective):
    from transformers import T5Config
    from transformers.models.t5.modeling_t5 import T5Attention

    position = tiny_model("vanilla", **{"objective.kind": objective}).encoder.position
    config = T5Config(num_heads=2, is_decoder=objective == "causal")
    theirs = T5Attention(config, has_relative_attention_bias=True, layer_idx=0)
    theirs.relative_attention_bias.weight = position.buckets.table
    assert torch.equal(position.bias(300, CPU), theirs.compute_bias(300, 300)[0])


@pytest.mark.parametrize("with_gradients", [True, False])  # they take different kernels
def test_a_shared_bias_is_added_to_the_logits(with_gradients):
    mixer, x, bias = first_block("vanilla").mixer, torch.randn(1, 9, 32), torch.randn(2, 9, 9)
    with torch.set_grad_enabled(with_gradients):
        found = mixer(x, ForwardContext(None, None, bias), None)[0]
    assert_close(found, mixer.output(plain_attention(mixer, x[0], bias).flatten(1)))


def test_each_layer_can_have_its_own_bias_and_a_stride_widens_its_distances():
    first, second, *_ = tiny_model("variants/relative-bias").encoder.stack.blocks
    mixer, x = first.mixer, torch.randn(1, 4, 32)
    table = mixer.weighing.relation.table
    assert not torch.equal(table, second.mixer.weighing.relation.table)
    buckets = [[2 * abs(k - q) + 16 * (k > q) for k in range(4)] for q in range(4)]
    heads = plain_attention(mixer, x[0], table[torch.tensor(buckets)].permute(2, 0, 1))
    assert_close(
        mixer(x, ForwardContext(None, None, None, 2), None)[0], mixer.output(heads.flatten(1))
    )


def test_relative_representations_follow_shaws_equations():
    mixer = first_block("variants/relative", **{"model.position.reach": 2}).mixer
    x, own = torch.randn(7, 32), mixer.weighing.relation
    (query, key, value), heads = projections(mixer, x), torch.zeros(7, 2, 16)
    for i in range(7):
        rows = [max(-2, min(2, j - i)) + 2 for j in range(7)]
        for h in range(2):
            weights = ((key[:, h] + own.keys[rows]) @ query[i, h] / 4).softmax(0)
            heads[i, h] = weights @ (value[:, h] + own.values[rows])
    assert_close(mixer(x[None], ForwardContext(), None)[0], mixer.output(heads.flatten(1)))


@pytest.mark.parametrize("heads", [1, 8, 12])
def test_alibi_has_the_slopes_of_bloom_in_both_directions(heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    rising = build_alibi_tensor(torch.ones(1, 6), heads, torch.float32)[:, 0]
    bias = Slopes(heads).bias(6, CPU)
    assert_close(bias[:, 0], -rising)
    assert_close(bias[:, 5], -rising.flip(1))
