"""The quick forms of the loss and of attention, against the plain ones."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from budgetlm.model.head import losses
from budgetlm.model.head.losses import IGNORED, linear_loss, sampled_logits, summed_loss
from budgetlm.model.site import ForwardContext
from budgetlm.objective.sampling import chances, draw_sample
from tiny_models import tiny_model

ZIPF = 1 / np.arange(1, 513) / (1 / np.arange(1, 513)).sum()


def head_inputs(bias=True):
    torch.manual_seed(0)
    shapes = [(37, 16), (512, 16), (512,)][: 2 + bias]
    targets = torch.randint(512, (37,)).index_fill(0, torch.tensor([0, 20, 36]), IGNORED)
    return [(0.5 * torch.randn(shape)).requires_grad_() for shape in shapes], targets


def with_gradients(loss, leaves):
    return loss, *torch.autograd.grad(3 * loss, leaves)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [1, 10, 100])
def test_the_loss_in_chunks_is_the_cross_entropy(monkeypatch, rows, bias):
    monkeypatch.setattr(losses, "CPU_CHUNK_LOGITS", rows * 512)
    leaves, targets = head_inputs(bias)
    found = linear_loss(*[*leaves, None][:3], targets)
    expected = F.cross_entropy(F.linear(*leaves), targets, reduction="sum")
    assert_close(with_gradients(found, leaves), with_gradients(expected, leaves))


def test_in_bf16_it_is_close_and_keeps_no_logits():
    leaves, targets = head_inputs()
    kept = []
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t),
        torch.autocast("cpu", torch.bfloat16),
    ):
        found = linear_loss(*leaves, targets)
    assert kept and (37, 512) not in kept
    expected = F.cross_entropy(F.linear(*leaves), targets, reduction="sum")
    for one, other in zip(*(with_gradients(x, leaves) for x in (found, expected)), strict=True):
        assert (one - other).norm() < 0.02 * other.norm()


def test_a_sample_of_every_token_gives_the_whole_softmax():
    leaves, targets = head_inputs()
    sample = draw_sample(targets, ZIPF, 10**6, seed=0, index=0)
    found = summed_loss(*sampled_logits(*leaves, targets, sample))
    expected = F.cross_entropy(F.linear(*leaves), targets, reduction="sum")
    assert_close(with_gradients(found, leaves), with_gradients(expected, leaves))


@pytest.mark.slow
def test_samples_hold_their_targets_and_each_token_as_often_as_its_weight_says():
    rng, seen = np.random.default_rng(0), np.zeros(512)
    for index in range(2000):
        targets = torch.from_numpy(rng.choice(512, 60, p=ZIPF))
        sample = draw_sample(targets, ZIPF, 40, seed=1, index=index)
        assert torch.equal(sample.tokens[sample.columns[targets]], targets)
        np.add.at(seen, sample.tokens.numpy(), sample.log_weights.exp().numpy())
    error = np.sqrt((1 / chances(ZIPF, 40, 60) - 1) / 2000)
    assert (np.abs(seen / 2000 - 1) <= 4.5 * error + 0.01).all()


@pytest.mark.slow
def test_a_sampled_softmax_learns_the_true_probabilities():
    rng, bias = np.random.default_rng(0), torch.zeros(512, requires_grad=True)
    truth = ZIPF**1.3 / (ZIPF**1.3).sum()
    optimizer = torch.optim.SGD([bias], lr=0.2)
    for index in range(1500):
        targets = torch.from_numpy(rng.choice(512, 16, p=truth))
        sample = draw_sample(targets, truth, 16, seed=0, index=index)
        optimizer.zero_grad()
        logits = sampled_logits(torch.zeros(16, 1), torch.zeros(512, 1), bias, targets, sample)
        summed_loss(*logits).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - index / 1500)
    divergence = truth @ (np.log(truth) - bias.detach().log_softmax(0).numpy())
    assert divergence < 0.03


def test_unfused_attention_is_the_fused_one():
    torch.manual_seed(0)
    heads = [torch.randn(2, 3, n, 16, requires_grad=True) for n in (5, 9, 9)]
    weighing = tiny_model("crammed").encoder.stack.blocks[0].mixer.weighing
    found = weighing(*(each.bfloat16() for each in heads), ForwardContext(), None)
    assert "Attention" not in found.grad_fn.name()
    assert_close(found.float(), F.scaled_dot_product_attention(*heads), atol=0.02, rtol=0.02)
