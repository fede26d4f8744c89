"""Each component against a published count, another implementation or a plain loop."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import budgetlm
from budgetlm.model.mixer.depthwise import depthwise
from budgetlm.model.position.rotary import RotaryPositions, rotate
from budgetlm.model.position.sinusoidal import SinusoidalPositions
from budgetlm.model.site import ForwardContext
from budgetlm.optim.muon import MuonOptimizer
from tiny_models import examples, tiny_model, tiny_recipe


def test_crammed_has_its_published_size():
    params = budgetlm.describe("crammed").params
    assert round(params.total / 1e6, 1) in (119.5, 119.6)
    assert round(params.non_embedding / 1e6, 1) == 94.4
    matrices, norms = 16 * (4 * 768 * 768 + 3 * 768 * 1536), (2 * 16 + 2) * 768
    assert params.total == matrices + norms + 32_768 * 768 + 1


def test_a_recipe_counts_what_its_objective_adds_but_not_as_layers():
    plain = tiny_recipe("crammed")
    changes = {"objective.kind": "replaced", "model.generator.share": 0.5}
    detecting = tiny_recipe("crammed", **changes).params
    generator = 3 * (4 * 16 * 16 + 3 * 16 * 32 + 2 * 16) + 16 + 2 * 32 * 16
    assert detecting.total == plain.params.total + generator + 32 * 32 + 32 + 1
    assert detecting.non_embedding == plain.params.non_embedding


def test_bert_is_the_bert_of_transformers():
    from transformers import BertConfig, BertForMaskedLM

    ours, ids = tiny_model("bert"), examples("bert").ids
    sizes = {"hidden_size": 32, "intermediate_size": 128, "max_position_embeddings": 32}
    theirs = BertForMaskedLM(
        BertConfig(vocab_size=64, num_hidden_layers=3, num_attention_heads=2, **sizes)
    ).eval()
    front, head = theirs.bert.embeddings, theirs.cls.predictions
    pairs = [
        (front.word_embeddings, ours.encoder.embedding.tokens),
        (front.token_type_embeddings, ours.encoder.embedding.segments),
        (front.position_embeddings, ours.encoder.position.vectors),
        (front.LayerNorm, ours.encoder.embedding.norm),
        (head.transform.dense, ours.head.transform[0]),
        (head.transform.LayerNorm, ours.head.transform[2]),
    ]
    for layer, block in zip(theirs.bert.encoder.layer, ours.encoder.stack.blocks, strict=True):
        attention, both = layer.attention, block.mixer.key_value.state_dict()
        for half, part in enumerate((attention.self.key, attention.self.value)):
            part.load_state_dict({key: weight.chunk(2)[half] for key, weight in both.items()})
        pairs += [
            (attention.self.query, block.mixer.query),
            (attention.output.dense, block.mixer.output),
            (attention.output.LayerNorm, block.around_mixer.norm),
            (layer.intermediate.dense, block.ffn.up),
            (layer.output.dense, block.ffn.down),
            (layer.output.LayerNorm, block.around_ffn.norm),
        ]
    for target, source in pairs:
        target.load_state_dict(source.state_dict())
    head.decoder.bias.data.copy_(ours.head.bias)
    assert_close(ours.logits(ids), theirs(ids).logits)


def test_rotary_positions_turn_each_pair_by_its_angle():
    x = torch.randn(1, 5, 1, 8)
    turned = rotate(x, RotaryPositions(8, 10_000.0).rotation(5, x.device))
    angles = torch.tensor([[p * 10_000 ** (-i / 4) for i in range(4)] for p in range(5)])
    expected = torch.complex(x[..., :4], x[..., 4:]) * torch.exp(1j * angles)[:, None]
    assert_close(turned, torch.cat([expected.real, expected.imag], dim=-1))


def test_scaled_sinusoids_follow_the_formula():
    offsets = SinusoidalPositions(16, scaled=True).offsets(4, torch.device("cpu"))
    angle = 3 / 10_000 ** (2 / 16)
    assert offsets[3, 2:4].tolist() == pytest.approx([math.sin(angle) / 4, math.cos(angle) / 4])


def test_neighbour_mixing_is_a_depthwise_convolution():
    mixer, x = tiny_model("default").encoder.stack.blocks[0].mixer, torch.randn(2, 9, 32)
    local = F.conv1d(x.mT, mixer.taps.T[:, None], padding="same", groups=32).mT
    context = ForwardContext()
    assert_close(mixer(x, context, None), local + mixer.attention(x + local, context, None))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["masked", "causal"])
def test_the_convolution_is_the_same_when_compiled(kind):
    mixer = tiny_model("default", **{"objective": {"kind": kind}}).encoder.stack.blocks[0].mixer
    given = torch.randn(2, 9, 32), mixer.taps, mixer.causal
    assert_close(torch.compile(depthwise, backend="eager")(*given), depthwise(*given))


def test_the_embedding_adds_a_map_of_both_neighbours():
    embedding, ids = tiny_model("default").encoder.embedding, torch.tensor([[5, 6, 7]])
    a, b, c = embedding.norm(embedding.tokens(ids))[0]
    left, right = (embedding.neighbours.map.weight / 2).chunk(2, dim=1)
    expected = torch.stack([a + right @ b, b + left @ a + right @ c, c + left @ b])
    assert_close(embedding(ids, None, None, None)[0], expected)


def test_the_gated_ffn_multiplies_two_projections():
    ffn, x = tiny_model("crammed").encoder.stack.blocks[0].ffn, torch.randn(3, 32)
    gate, value = ffn.up.weight.chunk(2)
    assert_close(ffn(x), (F.gelu(x @ gate.T) * (x @ value.T)) @ ffn.down.weight.T)


def test_muon_takes_the_steps_of_torch():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(24, 8), (24, 8), (8, 16)]]
    ours, theirs = ([w.clone().requires_grad_() for w in start] for _ in range(2))
    optimizers = [
        MuonOptimizer(ours, 0.1, 0.95, 0.1, torch.float32),
        torch.optim.Muon(theirs, lr=0.1, momentum=0.95, weight_decay=0.1),
    ]
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            mine.grad = other.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, mine, other in zip(start, ours, theirs, strict=True):
        assert (mine - other).norm() < 0.03 * (other - first).norm()  # torch's works in bf16


def test_even_rows_keep_the_size_of_muons_step_and_share_it_out():
    torch.manual_seed(0)
    grad, steps = torch.randn(64, 8) * torch.logspace(-1, 1, 64)[:, None], []
    for even in (False, True):
        weight = torch.zeros(64, 8, requires_grad=True)
        weight.grad = grad
        MuonOptimizer([weight], 0.1, 0.95, 0.0, torch.float32, even).step()
        steps.append(weight.detach())
    plain, even = steps
    assert_close(even, F.normalize(plain, dim=1) * plain.norm() / 8, atol=1e-4, rtol=1e-3)
    assert plain.norm(dim=1).max() > 10 * plain.norm(dim=1).min()


@pytest.mark.parametrize("name", ["crammed", "default", "electra"])
@pytest.mark.slow
def test_the_flop_estimate_matches_a_count(name):
    changes = {"model.width": 256, "objective.rate": 0.25, "objective.candidates": 0}
    recipe = tiny_recipe(name, **changes)
    ids, positions = (torch.zeros(2, n, dtype=torch.long, device="meta") for n in (32, 8))
    with FlopCounterMode(display=False) as counter:
        model = recipe.objective.empty_model(recipe.model)
        detection = model.detect(ids)[0].sum() if name == "electra" else 0
        (model(ids, positions, positions)[0] + detection).backward()
    counted = counter.get_total_flops() / ids.numel()
    assert recipe.flops_per_token == pytest.approx(counted, rel=0.02)


def test_layers_can_be_overridden_by_position():
    layers = [{"every": 2, "ffn": {"kind": "dense"}}, {"at": [-1], "ffn_width": 8}]
    model = tiny_model("default", **{"model.depth": 4, "model.layers": layers})
    ffns = [block.ffn for block in model.encoder.stack.blocks]
    assert [type(ffn).__name__ for ffn in ffns] == ["GatedFFN", "DenseFFN"] * 2
    assert [ffn.down.in_features for ffn in ffns] == [64, 64, 64, 8]
