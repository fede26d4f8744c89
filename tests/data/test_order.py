import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgetlm.data import shards, sorting
from budgetlm.data.shuffle import shuffled
from data.prose import quick

seeds = st.integers(0, 2**63)


@pytest.mark.parametrize("order", [shuffled, sorting.banded])
@quick
@given(count=st.integers(1, 400), seed=seeds, turn=st.integers(0, 10**6))
def test_every_pass_visits_every_sequence_once(order, count, seed, turn):
    indices = order(turn * count + np.arange(count), count, seed)
    assert sorted(indices) == list(range(count))


@pytest.mark.parametrize("order", [shuffled, sorting.banded])
def test_a_sequence_depends_on_its_position_pass_and_seed_alone(order):
    indices = order(np.arange(4000), 2000, 0)
    assert order(np.array([[3100, 7]]), 2000, 0).tolist() == [[indices[3100], indices[7]]]
    assert (indices[:2000] == indices[2000:]).mean() < 0.1
    assert (indices == order(np.arange(4000), 2000, 1)).mean() < 0.1


def test_neighbouring_positions_get_unrelated_sequences():
    indices = shuffled(np.arange(20_000), 20_000, 0)
    assert abs(np.corrcoef(indices[:-1], indices[1:])[0, 1]) < 0.03
    assert abs(np.corrcoef(indices, np.arange(20_000))[0, 1]) < 0.03


def test_the_order_that_runs_resume_on_never_changes():
    assert shuffled(np.arange(5), 19_532, 0).tolist() == [17888, 13731, 3799, 16941, 18483]
    assert sorting.banded(np.arange(5) * 1000, 19_532, 0).tolist() == [0, 1087, 2072, 3015, 4076]


def test_twenty_billion_tokens_are_shuffled_without_a_table():
    count = 20_000_000_000 // 128
    tracemalloc.start()
    indices = shuffled(count // 2 + np.arange(1000), count, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    assert indices.min() < 0.01 * count < 0.99 * count < indices.max() < count


def written(folder, ids, shard_tokens):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_TOKENS", shard_tokens)
        writer = shards.ShardWriter(folder, "train", "<u2", 0)
        for block in np.array_split(ids, 3):
            writer.write(block)
    return shards.Tokens(sorted(folder.glob("train-*.bin")), "<u2", 1000)


@quick
@given(size=st.integers(20, 200), shard_tokens=st.integers(5, 90), length=st.integers(1, 20))
def test_sequences_and_spans_run_across_shards(tmp_path_factory, size, shard_tokens, length):
    ids = np.arange(size)
    tokens = written(tmp_path_factory.mktemp("shards"), ids, shard_tokens)
    tokens = pickle.loads(pickle.dumps(tokens))
    count = size // length
    expected = ids[: count * length].reshape(count, length)
    assert tokens.sequences(np.arange(count)[::-1], length).tolist() == expected[::-1].tolist()
    assert tokens.span(length, size - 3).tolist() == ids[length:-3].tolist()
    with pytest.raises(IndexError):
        tokens.sequences(np.array([count]), length)


@pytest.mark.parametrize("block_tokens", [8, 100, 10**6])
def test_sequences_are_sorted_by_mean_log_frequency(tmp_path, monkeypatch, block_tokens):
    monkeypatch.setattr(sorting, "_BLOCK_TOKENS", block_tokens)
    ids = np.random.default_rng(0).integers(0, 4, 1605)
    counts = np.array([1, 2, 4, 8]) * 1000  # so a sequence's score is the sum of its ids
    sorting.write_sorted_order(tmp_path / "order", written(tmp_path, ids, 333), counts, 8)
    expected = np.argsort(-ids[:1600].reshape(-1, 8).sum(axis=1), kind="stable")
    assert np.fromfile(tmp_path / "order", "<i8").tolist() == expected.tolist()
