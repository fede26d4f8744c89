import pytest
import torch
from torch import nn
from torch.testing import assert_close

from budgetlm.model.site import ForwardContext
from tiny_models import first_block, tiny_recipe

PLAIN = ForwardContext()


def centred(x, norm):
    return rms(x - x.mean(-1, keepdim=True), norm)


def rms(x, norm):
    return norm.weight * x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


@pytest.mark.parametrize(
    ("name", "normed"),
    [
        *[("swish", centred), ("rmsnorm", rms), ("rezero", lambda x, _: x)],
        *[("rezero-layernorm", centred), ("rezero-rmsnorm", rms)],
    ],
)
def test_each_branch_reads_a_norm_and_is_added_at_its_scale(name, normed):
    block, x = first_block(f"variants/{name}"), torch.randn(1, 5, 32) + 1
    first, second = block.around_mixer, block.around_ffn
    scales = (first.scale, second.scale) if "rezero" in name else (1, 1)
    middle = x + scales[0] * block.mixer(normed(x, first.norm), PLAIN, None)
    assert_close(block(x, PLAIN)[0], middle + scales[1] * block.ffn(normed(middle, second.norm)))


def test_post_norm_follows_each_sum():
    block, x = first_block("variants/post-norm"), torch.randn(1, 5, 32)
    middle = centred(x + block.mixer(x, PLAIN, None), block.around_mixer.norm)
    assert_close(block(x, PLAIN)[0], centred(middle + block.ffn(middle), block.around_ffn.norm))


@pytest.mark.parametrize("name", ["rezero", "fixup"])
def test_without_norms_the_stack_starts_as_the_identity(name):
    encoder, ids = tiny_recipe(f"variants/{name}").build_model().encoder, torch.arange(9)[None]
    assert not any(isinstance(each, nn.LayerNorm | nn.RMSNorm) for each in encoder.modules())
    assert torch.equal(encoder(ids), encoder.embedding.tokens(ids))


def test_fixup_shrinks_inner_matrices_by_the_count_of_branches():
    torch.manual_seed(0)
    block = (
        tiny_recipe("variants/fixup", **{"model.width": 256}).build_model().encoder.stack.blocks[0]
    )
    assert block.mixer.key_value.weight.std().item() == pytest.approx(8 ** (-1 / 6) / 16, rel=0.01)
    assert block.ffn.up.weight.std().item() == pytest.approx(8 ** (-1 / 2) / 16, rel=0.01)


def test_fixup_shifts_around_each_matrix_and_scales_the_branch():
    block, x = first_block("variants/fixup"), torch.randn(5, 32)
    up, down = block.ffn.up, block.ffn.down
    hidden = ((x + up.shifts[0]) @ up.weight.T + up.shifts[1]).relu()
    branch = (hidden + down.shifts[0]) @ down.weight.T + down.shifts[1]
    assert_close(block.around_ffn.leave(x, block.ffn(x)), x + block.around_ffn.scale * branch)
