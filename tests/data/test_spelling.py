import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models

from budgetlm.data.spelling import shared_features, spelling_keys, token_features
from budgetlm.optim import spelling

WORDS = [" walk", "Walk", " walking", " walked", " walks", " zebra", " 1999", "\ufffd", " "]


@pytest.fixture
def tokens():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    return token_features(Tokenizer(models.WordLevel(vocabulary, " ")), len(WORDS) + 2)


def test_keys_are_equal_for_case_variants_near_for_one_stem_and_far_otherwise(tokens):
    keys = spelling_keys(tokens, 4096)
    cosines = keys @ keys.T
    assert cosines[0, 1] == pytest.approx(1)
    assert cosines[0, 2] == pytest.approx(5 / (7 * 13) ** 0.5, abs=0.05)  # the n-grams they share
    assert (cosines - torch.eye(len(keys)))[5:].abs().max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_sparse_products_equal_dense_ones(tokens, seed):
    sparse = shared_features(tokens)
    dense = sparse.times(torch.eye(sparse.width))
    x = torch.from_numpy(np.random.default_rng(seed).standard_normal((len(tokens), 5))).float()
    torch.testing.assert_close(sparse.transposed().times(x), dense.T @ x)
    assert (dense > 0).sum(0).min() == 2


def test_a_gradient_moves_the_tokens_that_are_spelled_alike_and_no_others(tokens):
    table = torch.nn.Parameter(torch.zeros(len(tokens), 3))
    optimizer = spelling.SharedSpelling(table, tokens, lr=0.1)
    table.grad = torch.zeros_like(table)
    table.grad[1] = 1  # "Walk", which shares no shape with the others
    for _ in range(spelling.STEPS_PER_UPDATE):
        assert not table.any()
        optimizer.step()
    rate, moved = 0.1 * spelling.STEPS_PER_UPDATE**0.5, table[:, 0].tolist()
    # All five share <wa, wal, alk, <wal and walk. The first two also share the word.
    assert moved[0] == pytest.approx(-rate * (1 + 5 / 7**0.5), rel=1e-4)
    assert moved[2] == pytest.approx(-rate * 5 / 13**0.5, rel=1e-4)
    assert moved[5:] == [0] * 6
