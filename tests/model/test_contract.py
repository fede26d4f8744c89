"""What every shipped recipe must do, and that each check of that can fail.

A new recipe file gets these tests by being there.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from budgetlm.model.ffn.dense import DenseFFN
from budgetlm.model.head.base import Head
from budgetlm.model.mixer import attention_core, conv_attention
from budgetlm.model.site import BuildContext
from budgetlm.optim.adamw import AdamW
from budgetlm.testing import CONTRACT, contract
from tiny_models import RECIPE_CASES, skip_if_repeated, tiny_recipe

CHECKS = [
    pytest.param(check, marks=[pytest.mark.slow] if check is contract.check_compiling else [])
    for check in CONTRACT
    if check is not contract.check_exporting  # tests/exporting exports every recipe in full
]


@pytest.mark.parametrize("name", RECIPE_CASES)
@pytest.mark.parametrize("check", CHECKS)
def test_contract(check, name):
    skip_if_repeated(name)
    check(tiny_recipe(name))


def changed(owner, name, change):
    """Describe a fault: `change(original, *arguments)` stands in for a function."""
    original = getattr(owner, name)
    return owner, name, lambda *args, **kwargs: change(original, *args, **kwargs)


def with_a_table(init, self, *args):
    init(self, *args)
    self.register_buffer("table", torch.ones(1), persistent=False)


def with_its_own_number(forward, self, x, attention_mask):
    return forward(self, x) + 0 * self.number


def numbered(init, self, *args, numbers=iter(range(10**6))):  # noqa: B008
    init(self, *args)
    self.number = next(numbers)


FAULTS = {
    "check_gradients": (
        r"No gradient reaches .*ffn\.up",
        [(DenseFFN, "forward", lambda self, x, _: self.down(self.up(x).detach()))],
    ),
    "check_optimizers": (
        "one copy of encoder.embedding",
        [changed(AdamW, "build", lambda build, self, m, dtype: build(self, m.head, dtype))],
    ),
    "check_padding": ("Padding changes", [(conv_attention, "without_padding", lambda x, _: x)]),
    "check_causality": (
        "a later token is seen",
        [changed(conv_attention, "depthwise", lambda f, x, taps, _, ids: f(x, taps, False, ids))],
    ),
    "check_documents": (
        "One document affects another",
        [changed(conv_attention, "depthwise", lambda f, x, taps, causal, _: f(x, taps, causal))],
    ),
    "check_mixed_precision": (
        "no finite gradient",
        [changed(DenseFFN, "forward", lambda f, self, x, _: (0 * f(self, x)).sqrt())],
    ),
    "check_loss": ("not that of the logits", [changed(Head, "loss", lambda f, *a: f(*a) / 2)]),
    "check_positions": (
        "`positions` changes",
        [(conv_attention, "pick", lambda x, at: x if at is None else x[:, : at.shape[1]])],
    ),
    "check_reloading": (r"do not hold .*ffn\.table", [changed(DenseFFN, "__init__", with_a_table)]),
    "check_branch_ends": (
        r"DenseFFN\.down ends its branch",
        [changed(BuildContext, "linear", lambda f, *sizes, ends_branch=False: f(*sizes))],
    ),
    "check_compiling": (
        "graphs serve",
        [
            changed(DenseFFN, "__init__", numbered),
            changed(DenseFFN, "forward", with_its_own_number),
        ],
    ),
    "check_exporting": (
        "logits differ",
        [changed(attention_core.AttentionCore, "forward", lambda f, *given: 2 * f(*given))],
    ),
}


@pytest.mark.parametrize(
    "check", [*CHECKS, pytest.param(contract.check_exporting, marks=pytest.mark.slow)]
)
def test_each_check_finds_its_fault(check, monkeypatch):
    changes = {"model.ffn.kind": "dense", "model.head.transform": True, "optim.kind": "adamw"}
    recipe, (message, patches) = tiny_recipe("default", **changes), FAULTS[check.__name__]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=message):
        check(recipe)


def test_a_branch_that_no_linear_layer_could_start_at_zero_needs_no_mark(monkeypatch):
    def gate_only(self, site, activation):
        nn.Module.__init__(self)
        self.gate = site.linear(site.width, site.width)

    monkeypatch.setattr(DenseFFN, "__init__", gate_only)
    monkeypatch.setattr(DenseFFN, "forward", lambda self, x, _: x * F.sigmoid(self.gate(x)))
    contract.check_branch_ends("bert")
