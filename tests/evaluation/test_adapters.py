import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.evaluation.finetune.adapter import TaskModel
from budgetlm.evaluation.finetune.batches import Item, collate, shortest_first, training_order
from budgetlm.evaluation.kinds.classes import ClassesAdapter
from budgetlm.evaluation.kinds.cogs_tags import CogsAdapter
from budgetlm.evaluation.kinds.spans import SpanAdapter
from budgetlm.evaluation.models.loader import open_model
from budgetlm.evaluation.protocols import find_protocol
from budgetlm.evaluation.tasks import examples
from budgetlm.evaluation.tasks.data import load_task
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import SUITES
from evaluation import toy

seeded = settings(max_examples=40, derandomize=True, deadline=None)


def items_of(lengths):
    return [Item(n, (np.ones((2, length)),), np.array(0)) for n, length in enumerate(lengths)]


@seeded
@given(st.lists(st.integers(1, 40), min_size=1, max_size=200), st.integers(1, 9))
def test_batches_hold_every_item_once_an_epoch(lengths, size):
    items, every = items_of(lengths), list(range(len(lengths)))
    order = training_order(items, size, 2, seed=0)
    assert len(order) == 2 * -(-len(items) // size)
    assert sorted(np.concatenate(order[: len(order) // 2])) == every
    scoring = list(shortest_first(items, 64))
    assert sorted(index for batch in scoring for index in batch) == every
    assert all(len(batch) * max(lengths[i] for i in batch) <= 64 for batch in scoring)


def test_grouping_leaves_little_padding():
    lengths = np.random.default_rng(0).integers(5, 128, 3200)
    order = training_order(items_of(lengths), 16, 1, seed=0)
    assert sum(len(batch) * lengths[batch].max() for batch in order) < 1.03 * lengths.sum()


@seeded
@given(st.integers(0, 1000), st.integers(1, 80), st.integers(8, 40))
def test_an_answer_anywhere_in_a_long_passage_is_found_through_its_windows(seed, words, length):
    ((text, starts, at),) = toy.questions(1, seed, words)
    span = (starts[at], starts[at] + len(text[at]))
    example = Example(("near " * (seed % 30), " ".join(text)), (text[at],), spans=(span,))
    adapter = SpanAdapter(toy.word_tokenizer(), length)
    windows = adapter.encode([example])
    assert max(map(len, windows)) <= length
    assert adapter.answers([example], windows, [w.target * 1.0 for w in windows]) == [text[at]]


def test_record_answers_only_with_a_marked_entity():
    row = {"query": "is", "passage": "red sky near snow", "answers": ["snow"]}
    example = examples.record(
        row | {"entity_spans": {"text": ["sky", "snow"], "start": [4, 13]}}, ()
    )
    adapter = SpanAdapter(toy.word_tokenizer(), 16)
    (window,) = adapter.encode([example])
    logits = window.target * 1.0
    logits[window.first] = 9  # "red", which is no entity
    assert adapter.answers([example], [window], [logits]) == ["snow"]


def test_gold_spans_of_real_squad_come_back_through_byte_level_tokens(shared_data, tiny_run):
    suite = SUITES["squad"]
    rows = load_task(suite, suite.tasks[0], shared_data).scored["validation"].examples[::20]
    rows = [row for row in rows if len(row.label[0]) < 25]
    adapter = SpanAdapter(load_tokenizer(tiny_run), 256)
    windows = adapter.encode(rows)
    assert len(windows) > 2 * len(rows)
    found = adapter.answers(rows, windows, [window.target * 1.0 for window in windows])
    assert found == [row.label[0] for row in rows]


def test_gold_tags_come_back_through_subword_tokens(tiny_run):
    row = {"source": "Emma ate .", "target": "eat . agent ( x _ 1 , Emma )", "category": "a"}
    (task,) = SUITES["cogs"].tasks
    example = task.read(row, ())
    fitted = task.kind.fit(task, [example], find_protocol("cogs").settings)
    adapter = CogsAdapter(load_tokenizer(tiny_run), 32, fitted=fitted)
    (item,) = adapter.encode([example])
    assert len(item) > 5
    assert adapter.answers([example], [item], [item.target[:, 1:]]) == [example.label]


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize("model", ["tiny_run", "bert"])
def test_padding_cannot_change_an_answer(model, pooling, request):
    eval_model = open_model(request.getfixturevalue(model))
    adapter = ClassesAdapter(eval_model.tokenizer, 32, ("red", "blue"))
    chosen = find_protocol("quick").resolve({"pooling": pooling}).settings
    tuned = TaskModel(eval_model.backbone(0.1), adapter, chosen).eval()
    items = adapter.encode([Example(("red", "sky"), 0), Example(("sun " * 10_000, "snow"), 1)])
    assert len(items[1]) == 32
    alone, padded = (tuned(collate(batch, eval_model.pad_id))[0][0] for batch in (items[:1], items))
    torch.testing.assert_close(alone, padded)
