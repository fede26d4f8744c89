"""Embeddings and heads."""

import pytest
import torch
from torch.testing import assert_close

from budgetlm.model.head.losses import IGNORED, Sample
from tiny_models import tiny_model

EVERY_ID = torch.arange(64)[None]
SCALE = 32**-0.5


def vectors_of(model):
    return model.encoder.embedding(EVERY_ID, None, None, None)[0]


def test_a_factorised_table_is_a_product_of_low_rank():
    model = tiny_model("variants/factorised")
    embedding = model.encoder.embedding
    assert_close(vectors_of(model), embedding.tokens.weight @ embedding.widen.weight.T)
    assert torch.linalg.matrix_rank(vectors_of(model)) == 5


def test_adaptive_input_narrows_the_later_bands():
    model = tiny_model("variants/adaptive-input")
    (first, _), (second, up), (third, further) = model.encoder.embedding.table
    assert [first.shape, second.shape, third.shape] == [(5, 32), (12, 11), (47, 3)]
    assert_close(vectors_of(model), torch.cat([first, second @ up.T, third @ further.T]))


@pytest.mark.parametrize("name", ["swish", "factorised-tied", "adaptive-input"])
def test_a_tied_head_scores_by_the_input_vectors_whole_or_sampled(name):
    model, hidden = tiny_model(f"variants/{name}"), torch.randn(1, 3, 32)
    table, expected = model.encoder.embedding.table, SCALE * hidden @ vectors_of(model).T
    assert_close(model.head(hidden, table), expected)
    sample = Sample(torch.tensor([2, 9, 40]), torch.zeros(3), torch.zeros(64, dtype=torch.long))
    found, _ = model.head.scores(hidden, table, torch.tensor([[2, 2, 2]]), sample)
    assert_close(found, expected[0][:, [2, 9, 40]])


def test_an_untied_head_scores_by_its_own_table():
    head, hidden = tiny_model("variants/untied").head, torch.randn(3, 32)
    assert_close(head(hidden, []), SCALE * hidden @ head.weight.T)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_adaptive_softmax_is_that_of_torch(compiled):
    model = tiny_model("variants/adaptive-softmax", **{"model.embedding.shrink": [2, 4]})
    table = first, *later = model.encoder.embedding.table
    theirs = torch.nn.AdaptiveLogSoftmaxWithLoss(32, 64, [5, 17], div_value=2.0)
    theirs.head.weight.data = torch.cat([first.vectors, model.head.bands])
    for (narrow, logits), band in zip(theirs.tail, later, strict=True):
        narrow.weight.data, logits.weight.data = band.projection.T, band.vectors
    hidden, targets = torch.randn(64, 32), torch.arange(64)
    assert_close(model.head(hidden, table), theirs.log_prob(SCALE * hidden))
    loss = torch.compile(model.head.loss, backend="eager", fullgraph=True, disable=not compiled)
    assert_close(
        loss(hidden[None], table, targets[None]), 64 * theirs(SCALE * hidden, targets).loss
    )


def test_an_adaptive_softmax_trains_when_no_target_is_rare():
    model = tiny_model("variants/adaptive-softmax")
    loss, _ = model(EVERY_ID[:, :8], torch.tensor([[0, 1]]), torch.tensor([[4, IGNORED]]))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_mixture_of_softmaxes_is_their_weighted_mean_and_has_a_higher_rank():
    model, hidden = tiny_model("variants/mixture-of-softmaxes"), torch.randn(200, 32)
    head, expected = model.head, 0
    for k, matrix in enumerate(head.contexts.weight.chunk(15)):
        own = (SCALE * torch.tanh(hidden @ matrix.T) @ vectors_of(model).T).softmax(1)
        expected += head.prior(hidden).softmax(1)[:, k, None] * own
    found = head(hidden, model.encoder.embedding.table)
    assert_close(found.exp(), expected)
    assert torch.linalg.matrix_rank(found) > 32 + 2
