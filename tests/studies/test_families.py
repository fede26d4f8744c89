import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetlm
from budgetlm.model.counting import count_params


def test_trading_the_ffn_follows_pettys_formula_on_round_sizes(command):
    arguments = "--recipe", "shapes/petty/134m-l12", "--depths", "2,6, 21,32", "--json"
    code, out, err = command("match", *arguments)
    members = json.loads(out)["members"]
    exact = [(12 * (4 * 768 + 3 * 2048) / depth - 4 * 768) / 3 for depth in (2, 6, 21, 32)]
    assert code == 0 and [m["ffn_width"] for m in members] == pytest.approx(exact, rel=0.05)
    assert all(m["ffn_width"] % 32 == 0 and m["width"] == 768 for m in members)
    assert "depth 21" in err and "depth 32" in err and "depth 6 " not in err


@pytest.mark.slow
def test_trading_width_keeps_the_proportions():
    family = budgetlm.match("bert", depths=[3, 6, 12, 48], trade="width")
    assert [m.width for m in family.members] == [1536, 1088, 768, 384]
    assert {m.head_dim for m in family.members} == {64} and not family.warnings


def test_a_member_counts_the_generator_that_its_objective_adds():
    shape = {"model.depth": 3, "model.width": 64}
    recipe = budgetlm.describe("electra", shape).recipe
    [member] = budgetlm.match(recipe, depths=[2]).members
    built = recipe.with_model(depth=2, ffn_width=member.ffn_width).build_model()
    assert member.params.total == sum(each.numel() for each in built.parameters())
    assert member.params.total > count_params(recipe.model).total


@pytest.mark.slow
@settings(derandomize=True, max_examples=15, deadline=None)
@given(
    st.sampled_from(["default", "bert"]),
    st.sampled_from([64, 128, 192, 512]),
    st.integers(2, 6),
    st.integers(1, 16),
    st.sampled_from(["ffn", "width"]),
)
def test_every_member_is_within_one_percent(recipe, width, depth, other, trade):
    other = min(other, 2 * depth) if trade == "ffn" else other
    shape = {"model.depth": depth, "model.width": width}
    [member] = budgetlm.match(recipe, depths=[other], trade=trade, overrides=shape).members
    own = {f"model.{key}": value for key, value in member if key != "params"}
    counts = [budgetlm.describe(recipe, each).params.non_embedding for each in (own, shape)]
    assert counts[0] == member.params.non_embedding == pytest.approx(counts[1], rel=0.01)
    assert member.depth == other and member.heads * member.head_dim == member.width


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--depths", "2,40"], "below depth 36"),
        (["--depths", "2,deep"], "whole numbers"),
        (["--recipe", "variants/funnel", "--depths", "1,12"], "depth 1 and width 768: a funnel"),
        (["--recipe", "variants/evolved", "--depths", "11"], "make model.depth even"),
        (["--depths", "0"], "from 1 to"),
        (["--depths", "2", "--trade", "widht"], "Did you mean width"),
    ],
)
def test_the_impossible_is_refused(command, arguments, cause):
    code, _, err = command("match", "--recipe", "bert", *arguments)
    assert code == 2 and cause in err
