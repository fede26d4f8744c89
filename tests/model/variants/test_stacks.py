import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from budgetlm.model.position.base import waves
from budgetlm.model.site import ForwardContext
from tiny_models import tiny_model

PLAIN = ForwardContext()


def stack_of(name, **changes):
    return tiny_model(f"variants/{name}", **changes).encoder.stack


def run(blocks, x, context=PLAIN):
    for block in blocks:
        x, _ = block(x, context)
    return x


def test_block_sharing_runs_one_block_at_every_depth():
    stack, x = stack_of("block-sharing"), torch.randn(1, 5, 32)
    assert_close(stack(x, PLAIN, None)[0], run([stack.block] * 4, x))
    assert list(stack.children()) == [stack.block]


def test_the_universal_transformer_adds_both_signals_at_each_of_its_steps():
    stack, x = stack_of("universal"), torch.randn(1, 5, 32)
    state = run([stack.before], x)
    for step in range(8):
        state = run([stack.block], state + (waves(5, 32, "cpu") + stack.signals[step]))
    assert_close(stack(x, PLAIN, None)[0], run([stack.after], state))


def test_its_gates_are_those_of_a_gru():
    gate, (x, y) = stack_of("universal").block.around_ffn, torch.randn(2, 5, 32)
    (w_r, w_z, w_g), (u_r, u_z) = gate.from_branch.weight.chunk(3), gate.from_stream.weight.chunk(2)
    r, z = (y @ w_r.T + x @ u_r.T).sigmoid(), (y @ w_z.T + x @ u_z.T - gate.shut).sigmoid()
    new = torch.tanh(y @ w_g.T + (r * x) @ gate.from_reset.weight.T)
    assert_close(gate.leave(x, y), (1 - z) * x + z * new)


def test_the_evolved_cell_is_a_gate_two_stages_of_convolutions_and_a_plain_block():
    blocks, x = stack_of("evolved").blocks, torch.randn(1, 12, 32)
    assert [type(block.ffn).__name__ for block in blocks] == ["TwoStages", "DenseFFN"] * 2
    front, stages = blocks[0], blocks[0].ffn
    normed = front.around_mixer.norm(x)
    expected = x + F.glu(torch.cat([front.mixer.value(normed), front.mixer.gate(normed)], dim=-1))
    normed = front.around_ffn.norm(expected)
    both = stages.wide(normed).relu()
    both[..., :16] += F.conv1d(
        normed.mT, stages.narrow.weight.view(16, 3, 32).mT, padding=1
    ).mT.relu()
    separable = stages.output.weight[:, :, None] * stages.taps.T
    expected = expected + F.pad(F.conv1d(stages.norm(both).mT, separable, padding=4).mT, (0, 16))
    assert_close(run([front], x), expected)


@pytest.mark.parametrize("length", [16, 13])
def test_a_funnel_pools_twice_and_adds_the_stretched_states_to_its_first_stage(length):
    stack, x = stack_of("funnel", **{"model.depth": 12}), torch.randn(1, length, 32)
    blocks, bias = stack.blocks, torch.randn(2, length, length)

    def stage(blocks, x, stride):
        pooled = F.avg_pool1d(x.mT, 2, ceil_mode=True).mT
        return run(blocks, pooled, ForwardContext(None, None, bias[:, ::stride, ::stride]))

    whole = ForwardContext(None, None, bias)
    first = run(blocks[:4], x, whole)
    stretched = stage(blocks[7:10], stage(blocks[4:7], first, 2), 4).repeat_interleave(4, dim=1)
    assert_close(stack(x, whole, None)[0], run(blocks[10:], first + stretched[:, :length], whole))


def test_transparent_attention_gives_a_mean_of_all_layers():
    stack, x = stack_of("transparent"), torch.randn(1, 5, 32)
    layers = torch.stack([run(stack.blocks[:depth], x) for depth in range(5)], dim=-1)
    assert_close(stack(x, PLAIN, None)[0], layers @ stack.logits.softmax(0))
