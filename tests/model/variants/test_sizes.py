"""What each variant keeps of `vanilla` at the paper's size."""

from functools import cache

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from budgetlm.model.counting import build_empty, count_params
from budgetlm.objective import Masked
from budgetlm.recipe.description import sized_recipe
from budgetlm.recipe.files import shipped_recipes

pytestmark = pytest.mark.slow

VARIANTS = [
    name for name in shipped_recipes() if name.startswith("variants/") and "cpu/" not in name
]
# Narang et al. keep the sizes of the other layers in these, and let the count follow.
NOT_MATCHED = ("synthesizer", "evolved", "universal")


@cache
def model_of(name):
    return sized_recipe(name, None).model


@pytest.mark.parametrize("name", [n for n in VARIANTS if not any(w in n for w in NOT_MATCHED)])
def test_a_variant_has_vanillas_active_parameters_or_its_flops(name):
    spec, base = model_of(name), model_of("vanilla")
    if "sharing" in name:
        assert count_params(spec).non_embedding == pytest.approx(12 * 768**2, rel=0.001)
        flops = [Masked(rate=1e-9).flops_per_token(each, 1) for each in (spec, base)]
        assert flops[0] == pytest.approx(flops[1], rel=0.002)
        return
    params = count_params(spec)
    active = params.non_embedding - (params.total - params.active)
    assert active == pytest.approx(12 * 12 * 768**2, rel=0.035 if "keys" in name else 0.004)


@pytest.mark.parametrize("depth", [12, 27, 50])
def test_the_hybrids_have_90m_parameters(depth):
    spec = model_of(f"shapes/hybrid/90m-l{depth}")
    assert (spec.depth, count_params(spec).total) == (depth, pytest.approx(90e6, rel=0.003))


@pytest.mark.parametrize(
    "name",
    [
        *("relative", "factorised-tied", "adaptive-input", "mixture-of-softmaxes", "dynamic-conv"),
        *("synthesizer-dense-plus", "synthesizer-random", "weighted", "hybrid", "moe", "switch"),
        *("product-keys", "block-sharing", "universal", "evolved", "funnel"),
    ],
)
def test_the_flop_estimate_matches_a_count(name):
    spec = sized_recipe(f"variants/{name}", {"model.depth": 4, "model.vocab_size": 8192}).model
    ids, positions = (torch.zeros(8, n, dtype=torch.long, device="meta") for n in (128, 32))
    with FlopCounterMode(display=False) as counter:
        build_empty(spec)(ids, positions, positions)[0].backward()
    counted = counter.get_total_flops() / ids.numel()
    assert Masked(rate=0.25).flops_per_token(spec, 8) == pytest.approx(counted, rel=0.01)
