"""The shape recipes against the arithmetic of their papers."""

import pytest

import budgetlm
from budgetlm.model.counting import build_empty
from budgetlm.recipe.files import shipped_recipes


def described(name):
    return budgetlm.describe(f"shapes/{name}", device="cpu")


def family(prefix):
    names = [name.removeprefix("shapes/") for name in shipped_recipes()]
    return [described(name) for name in names if name.startswith(prefix)]


@pytest.mark.parametrize(
    ("name", "total", "non_embedding"),
    [
        *[("l16", 119.5, 94.4), ("l12", 95.9, 70.8)],
        *[("deepnarrow-24", 79.7, 62.9), ("deepnarrow-12", 48.2, 31.5)],
    ],
)
def test_crammings_table(name, total, non_embedding):
    params = described(f"cramming/{name}").params
    found = params.total / 1e6, params.non_embedding / 1e6
    assert found == pytest.approx((total, non_embedding), abs=0.1)


@pytest.mark.slow
def test_crammings_other_depths_change_nothing_else():
    members = family("cramming/l")
    assert [each.recipe.model.depth for each in members] == [4, 6, 8, 10, 12, 16, 18, 24]
    for each in members:
        assert each.params.non_embedding / each.recipe.model.depth == pytest.approx(5.9e6, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "encoder", "published"),
    [
        *[("small", 19, 60), ("small-16l", 50, 134), ("small-20l", 63, 163)],
        *[("small-24l", 75, 193), ("base", 85, 223), ("base-36l", 255, 619)],
        *[("large", 302, 738), ("xl", 1208, 2852), ("xl-32l", 1611, 3790), ("xxl", 4832, 11_300)],
    ],
)
def test_tays_encoders_and_their_decoders_make_the_published_totals(name, encoder, published):
    found = described(f"tay/{name}")
    model, params = found.recipe.model, found.params
    assert params.non_embedding / 1e6 == pytest.approx(encoder, rel=0.012)
    cross_attention = model.depth * 4 * model.width * model.heads * model.head_dim
    whole = params.total + params.non_embedding + cross_attention
    assert whole / 1e6 == pytest.approx(published, rel=0.01)


def test_the_largest_shape_is_described_without_its_weights():
    model = build_empty(described("tay/xxl").recipe.model)
    assert all(parameter.is_meta for parameter in model.parameters())


@pytest.mark.parametrize(
    ("prefix", "depths", "count"),
    [("l", [6, 8, 12, 18, 24], 12 * 12 * 768**2), ("cpu", [2, 3, 4, 6], 740_000)],
)
@pytest.mark.slow
def test_narangs_depths_have_one_size(prefix, depths, count):
    members = family(f"narang/{prefix}")
    assert [each.recipe.model.depth for each in members] == depths
    assert [m.params.non_embedding for m in members] == pytest.approx([count] * len(depths), 4e-3)


@pytest.mark.parametrize(("size", "total"), [("41m", 41.3e6), ("134m", 134.3e6), ("374m", 374.1e6)])
@pytest.mark.slow
def test_pettys_families_are_causal_and_have_one_size(size, total):
    members = family(f"petty/{size}")
    assert len(members) >= 7 and all(each.recipe.model.causal for each in members)
    assert [each.params.total for each in members] == pytest.approx([total] * len(members), 1e-3)


@pytest.mark.parametrize(("depth", "width"), [(12, 768), (24, 512)])
def test_deep_against_wide(depth, width):
    count = described(f"{depth}x{width}").params.non_embedding
    assert count == pytest.approx(10 * depth * width**2, rel=2e-3)
