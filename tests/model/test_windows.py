"""Attention within a recipe's windows: the same result as a plain mask, at a linear cost."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from budgetlm import UserError
from budgetlm.model.compile import compile_model
from budgetlm.model.mask import Mask
from budgetlm.model.mixer import banded
from tiny_models import tiny_model, tiny_recipe

WINDOWED = {"model.window": 5, "model.length": 96}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 90), st.integers(0, 24), *[st.booleans()] * 4)
def test_bands_give_what_a_plain_mask_gives(length, window, causal, padded, packed, biased):
    torch.manual_seed(length)
    inputs = [torch.randn(2, 3, length, 4, requires_grad=True) for _ in range(3)]
    bias = torch.randn(3, length, length) if biased else None
    padding = torch.arange(length) < torch.tensor([[length], [length // 2 + 1]])
    documents = (torch.rand(2, length) < 0.1).cumsum(1)
    mask = Mask(padding if padded else None, documents if packed else None, window, causal)
    hidden = mask.visible(length, torch.device("cpu")).float().log()
    expected = F.scaled_dot_product_attention(*inputs, hidden + bias if biased else hidden)
    found = banded.banded_attention(*inputs, mask, bias, 0.0)
    assert_close(found, expected)
    gradients = [torch.autograd.grad(each.square().sum(), inputs) for each in (found, expected)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["default", "bert", "electra", "variants/alibi", "variants/weighted"]
)
def test_a_model_is_the_same_with_bands_and_without(name, monkeypatch):
    model, ids = tiny_model(name, **WINDOWED).eval(), torch.randint(5, 60, (2, 96))
    positions = torch.tensor([[0, 50, 95], [7, 7, 31]])
    found = model.logits(ids, positions)
    monkeypatch.setattr(banded, "FEWEST_CHUNKS", 1000)
    assert_close(found, model.logits(ids, positions), rtol=1e-4, atol=1e-4)


def test_only_the_chosen_layers_have_a_window():
    changes = WINDOWED | {"model.depth": 5, "model.global_every": 3}
    assert tiny_recipe("portable", **changes).model.windows == [0, 5, 5, 0, 5]
    changes["model.layers"] = [{"at": [1], "window": 9}, {"at": [-1], "window": 0}]
    assert tiny_recipe("portable", **changes).model.windows == [9, 5, 5, 0, 0]


def test_a_token_reaches_as_far_as_the_windows_add_up_to():
    encoder = tiny_model("portable", **WINDOWED).eval().encoder
    ids = torch.full((2, 96), 9)
    ids[1, 40] = 10
    first, second = encoder(ids)
    changed = (first != second).any(-1).nonzero().flatten()
    assert changed.tolist() == list(range(40 - 3 * 5, 40 + 3 * 5 + 1))


def test_what_a_pass_keeps_grows_linearly():
    model = tiny_model("default", **WINDOWED)

    def kept(length):
        sizes, ids = [], torch.randint(5, 60, (1, length))
        note = lambda tensor: sizes.append(tensor.numel()) or tensor  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model.logits(ids, torch.arange(0, length, 4)[None])
        return sum(sizes)

    assert kept(2048) - kept(1024) == 2 * (kept(1024) - kept(512))


def test_windowed_blocks_compile_whole():
    changes = WINDOWED | {"model.global_every": 3}
    model, ids = tiny_model("default", **changes).eval(), torch.randint(5, 60, (2, 96))
    positions = torch.tensor([[0, 50], [7, 31]])
    expected = model.logits(ids, positions)
    compile_model(model, backend="aot_eager")
    assert_close(model.logits(ids, positions), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("variants/mamba", WINDOWED, "mamba mixer cannot keep to the window"),
        ("variants/funnel", WINDOWED, "funnel stack cannot keep to the window"),
        ("variants/universal", WINDOWED | {"model.global_every": 2}, "all layers have one window"),
        ("default", {"model.global_every": 3}, "needs model.window"),
        ("default", {"model.long_length": 32}, "must be above model.length"),
        ("default", {"model.long_length": 8193}, "8192|8,192"),
    ],
)
def test_what_cannot_work_is_refused(name, changes, message):
    with pytest.raises(UserError, match=message):
        tiny_recipe(name, **changes)
