import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from budgetlm.model.counting import count_params
from tiny_models import first_block, tiny_recipe

FORMULAS = {
    "gelu": lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2,
    "swish": lambda x: x / (1 + torch.exp(-x)),
    "elu": lambda x: torch.where(x > 0, x, x.exp() - 1),
    "selu": lambda x: 1.050701 * torch.where(x > 0, x, 1.673263 * (x.exp() - 1)),
    "sigmoid": lambda x: 1 / (1 + torch.exp(-x)),
    "softplus": lambda x: torch.log(1 + x.exp()),
}
GATES = {
    "glu": FORMULAS["sigmoid"],
    "geglu": FORMULAS["gelu"],
    "swiglu": FORMULAS["swish"],
    "reglu": lambda x: x * (x > 0),
    "liglu": lambda x: x,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_activation_follows_its_formula(name):
    ffn, x = first_block(f"variants/{name}").ffn, torch.randn(5, 32)
    assert_close(ffn(x), FORMULAS[name](x @ ffn.up.weight.T) @ ffn.down.weight.T)


@pytest.mark.parametrize("name", GATES)
def test_each_gate_follows_its_formula(name):
    ffn, x = first_block(f"variants/{name}").ffn, torch.randn(5, 32)
    gate, value = ffn.up.weight.chunk(2)
    assert_close(ffn(x), (GATES[name](x @ gate.T) * (x @ value.T)) @ ffn.down.weight.T)


def routed(kind, **keys):
    keys = {"kind": kind, "experts": 4} | keys
    return first_block("vanilla", **{"model.ffn": keys}).ffn


@pytest.mark.parametrize("capacity", [0.5, 8.0])
@pytest.mark.parametrize(("kind", "top"), [("switch", 1), ("experts", 2)])
def test_experts_take_first_choices_first_until_they_are_full(kind, top, capacity):
    ffn, x = routed(kind, capacity=capacity, jitter=0.0).train(), torch.randn(2, 32, 32)
    expected, turned_away = torch.zeros_like(x), 0
    for index in range(2):
        chances, loads = (x[index] @ ffn.router.T).softmax(1), [0] * 4
        for rank in range(top):
            for i, token in enumerate(x[index]):
                best = chances[i].argsort(descending=True)[:top]
                gate = chances[i, best[rank]] / (chances[i, best].sum() if top > 1 else 1)
                loads[expert := best[rank]] += 1
                if loads[expert] > capacity * top * 32 / 4:
                    turned_away += 1
                    continue
                expected[index, i] += gate * (token @ ffn.up[expert]).relu() @ ffn.down[expert]
    assert (turned_away > 0) == (capacity < 1)
    assert_close(ffn(x)[0], expected)


def test_the_balance_loss_runs_from_its_weight_to_that_times_the_experts():
    ffn, tokens = routed("switch"), torch.eye(32)
    ffn.router.data = 100 * tokens[:4]
    even, lopsided = tokens[[0, 1, 2, 3, 0, 0]], tokens[[2] * 6]
    attention_mask = (torch.arange(6) < 4).expand(2, 6)
    assert_close(ffn(torch.stack([even, lopsided]), attention_mask)[1], torch.tensor([0.01, 0.04]))


def test_padding_gives_a_long_sequence_no_more_room():
    ffn, x = routed("switch", eval_capacity=0.5), torch.randn(1, 90, 32)
    assert_close(ffn(x, torch.arange(90)[None] < 50)[0][:, :50], ffn(x[:, :50])[0])


def test_jitter_moves_the_router_in_training_only():
    ffn, x = routed("switch"), torch.randn(1, 32, 32)
    assert torch.equal(ffn(x)[0], ffn(x)[0])
    assert not torch.equal(ffn.train()(x)[0], ffn(x)[0])


def test_product_keys_find_what_a_search_of_all_pairs_finds():
    ffn = first_block("vanilla", **{"model.ffn": {"kind": "product_keys", "top": 5}}).ffn
    x, expected = torch.randn(6, 32), torch.zeros(6, 32)
    for i, query in enumerate(F.layer_norm(ffn.query(x).view(6, 4, 2, 8), (8,))):
        for h, (first, second) in enumerate(ffn.keys):
            pairs = torch.stack([torch.cat([a, b]) for a in first for b in second])
            scores, slots = (pairs @ query[h].flatten()).topk(5)
            expected[i] += scores.softmax(0) @ ffn.values[slots]
    assert_close(ffn(x[None])[0], expected)


@pytest.mark.parametrize(
    ("name", "idle"),
    [("switch", 31 * 2 * 32 * 128), ("moe", 30 * 2 * 32 * 64), ("product-keys", (441 - 84) * 32)],
)
def test_active_parameters_leave_out_what_a_token_does_not_visit(name, idle):
    params = count_params(tiny_recipe(f"variants/{name}").model)
    assert params.total - params.active == idle
