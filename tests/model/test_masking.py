import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.masked import Masked
from tiny_models import VOCABULARY


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.floats(0.01, 0.9), st.integers(1, 5), st.integers(0, 10**9))
def test_masks_follow_a_sequences_index_and_spare_special_tokens(seed, rate, cut, first):
    objective = Masked(rate=rate, random=0.1, keep=0.1)
    sequences = np.random.default_rng(seed).integers(0, 12, (6, 16))
    whole = objective.examples(sequences, VOCABULARY, seed=seed, first_index=first)
    rest = objective.examples(sequences[cut:], VOCABULARY, seed=seed, first_index=first + cut)
    assert all(torch.equal(a[cut:], b) for a, b in zip(whole, rest, strict=True))
    for tokens, ids, positions, targets in zip(torch.from_numpy(sequences), *whole, strict=True):
        chosen = positions[targets != IGNORED]
        assert len(set(chosen.tolist())) == min(objective.count(16, 0), int((tokens > 3).sum()))
        assert torch.equal(tokens[chosen], targets[targets != IGNORED])
        assert (tokens[chosen] > 3).all()
        assert set((ids != tokens).nonzero().flatten().tolist()) <= set(chosen.tolist())


def test_replacements_come_in_the_shares_asked_for():
    sequences = np.full((2000, 40), 9)
    ids, positions, _ = Masked(rate=0.25, random=0.1, keep=0.1).examples(
        sequences, VOCABULARY, seed=0, first_index=0
    )
    shown = ids.gather(1, positions)
    assert (shown == 3).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == 9).float().mean() == pytest.approx(0.1, abs=0.01)
    assert len(shown.unique()) == VOCABULARY.size
    assert positions.flatten().bincount().min() > 400  # 500 are expected at each position


def test_the_inputs_do_not_depend_on_the_tokens_that_are_masked():
    sequences = np.random.default_rng(0).integers(4, 60, (4, 32))
    first = Masked().examples(sequences, VOCABULARY, seed=0, first_index=0)
    hidden = first.ids.numpy() == VOCABULARY.mask
    second = Masked().examples(sequences + hidden, VOCABULARY, seed=0, first_index=0)
    assert (first.targets != second.targets).sum() == hidden.sum() > 0
    assert torch.equal(first.ids, second.ids) and torch.equal(first.positions, second.positions)


def test_a_moving_rate_keeps_its_shape():
    objective, sequences = Masked(rate=0.5, final_rate=0.25), np.full((1, 32), 9)
    for progress, count in [(0.0, 16), (0.5, 12), (1.0, 8)]:
        ids, _, targets = objective.examples(
            sequences,
            VOCABULARY,
            seed=0,
            first_index=0,
            progress=progress,
            slots=objective.most(32),
        )
        assert targets.shape == (1, 16)
        assert (targets != IGNORED).sum() == (ids == 3).sum() == count
