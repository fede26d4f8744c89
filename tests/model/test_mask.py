"""Documents and windows against plain references. The contract checks documents in each recipe."""

from itertools import product

import pytest
import torch
from torch.testing import assert_close

from budgetlm.model.compile import compile_model
from budgetlm.model.mask import Mask
from budgetlm.model.site import ForwardContext
from tiny_models import COVERING, examples, first_block, plain_attention, tiny_model

CPU = torch.device("cpu")
DOCUMENTS = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 2], [5, 3, 3, 3, 3, 3, 3, 3]])
PADDING = torch.arange(8) < torch.tensor([[8], [6]])
REFUSING = {
    "variants/synthesizer-dense-plus": "the synthesizer mixer",
    "variants/mamba": "the mamba mixer",
    "variants/hybrid": "the hybrid mixer",
    "variants/moe": "the experts FFN",
    "variants/switch": "the switch FFN",
    "variants/funnel": "the funnel stack",
}


def test_each_query_sees_exactly_the_keys_that_every_part_allows():
    positions = torch.tensor([[7, 2, 3], [0, 5, 1]])
    for parts in product([None, PADDING], [None, DOCUMENTS], [None, 0, 2], [False, True], [1, 2]):
        padding, documents, window, causal, stride = parts
        expected = torch.ones(2, 8, 8, dtype=torch.bool)
        for b, query, key in product(range(2), range(8), range(8)):
            hidden = [
                padding is not None and not padding[b, key],
                documents is not None and documents[b, query] != documents[b, key],
                window is not None and stride * abs(query - key) > window,
                causal and key > query,
            ]
            expected[b, query, key] = not any(hidden)
        mask = Mask(padding, documents, window, causal)
        if (visible := mask.visible(8, CPU, None, stride)) is None:
            assert expected.all()
            continue
        assert torch.equal(visible[:, 0].expand(2, 8, 8)[PADDING], expected[PADDING])
        assert visible.any(-1).all()
        picked = mask.visible(8, CPU, positions, stride)[:, 0].expand(2, 3, 8)
        assert torch.equal(picked, expected[torch.arange(2)[:, None], positions])


@pytest.mark.parametrize("with_bias", [False, True])  # they take different kernels
@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_attention_in_a_window_is_plain_attention_over_its_keys(objective, with_bias):
    mixer, x = first_block("vanilla", **{"objective.kind": objective}).mixer, torch.randn(9, 32)
    bias = torch.randn(2, 9, 9) if with_bias else None
    band = torch.ones(9, 9).triu(-2).tril(0 if objective == "causal" else 2).log()
    expected = mixer.output(
        plain_attention(mixer, x, band + bias if with_bias else band).flatten(1)
    )
    assert_close(mixer(x[None], ForwardContext(Mask(window=2), None, bias), None)[0], expected)


def test_three_layers_with_a_window_of_two_reach_exactly_six_tokens():
    encoder, ids = tiny_model("crammed").encoder, examples("crammed").ids
    other = ids.index_fill(1, torch.tensor([15]), 2)
    moved = encoder(ids, Mask(window=2)) != encoder(other, Mask(window=2))
    assert moved.any(2).any(0).nonzero().flatten().tolist() == list(range(9, 22))


@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_pairs_are_aligned_within_their_own_document(objective):
    changes = {"model.embedding.align_pairs": True, "objective.kind": objective}
    encoder, ids = tiny_model("default", **changes).encoder, torch.randint(4, 64, (1, 8))
    segments = torch.tensor([[0, 0, 1, 0, 0, 1, 1, 0]])
    packed = encoder(ids, Mask(document_ids=DOCUMENTS[:1]), segments)
    for own in (slice(0, 3), slice(3, 7), slice(7, 8)):
        alone = encoder(ids[:, own], None, segments[:, own])
        assert_close(packed[:, own], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", COVERING)
def test_only_kinds_that_would_leak_refuse_and_they_are_named(name):
    model, ids = tiny_model(name), torch.ones_like(DOCUMENTS)
    assert model.encoder.ignoring_mask == ([REFUSING[name]] if name in REFUSING else [])
    for mask in [Mask(document_ids=DOCUMENTS), Mask(window=2)] if name in REFUSING else []:
        with pytest.raises(ValueError, match=f"^{REFUSING[name]} cannot obey"):
            model.logits(ids, attention_mask=mask)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Mask(document_ids=DOCUMENTS[:1]), r"shape of the ids, \(2, 8\)"),
        (Mask(window=-1), "0 or more"),
        (Mask(causal=True), "built to read both ways"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        tiny_model("default").encoder(torch.ones_like(DOCUMENTS), mask)


def test_the_context_says_whether_the_model_is_causal():
    for name, causal in {"default": False, "shapes/petty/41m-l2": True}.items():
        assert tiny_model(name).encoder.embed(DOCUMENTS, None, None)[1].mask.causal == causal


@pytest.mark.slow
def test_blocks_compile_whole_with_documents_and_a_window():
    model, (ids, positions, targets), graphs = tiny_model("default"), examples("default"), []
    masks = [Mask(document_ids=(ids > edge).cumsum(1), window=3) for edge in (50, 58)]
    eager = [model(ids, positions, targets, attention_mask=mask)[0] for mask in masks]
    assert not torch.isclose(*eager)
    compile_model(model, lambda graph, _: graphs.append(graph) or graph.forward)
    assert_close([model(ids, positions, targets, attention_mask=mask)[0] for mask in masks], eager)
    assert len(graphs) == 3  # the blocks, the sparse last one and the loss


def test_the_first_releases_keywords_and_a_tokenizers_integer_mask_still_work():
    model, ids = tiny_model("electra"), torch.randint(4, 64, (2, 8))
    positions = torch.tensor([[1], [4]])
    assert torch.equal(model.encoder(ids, real=PADDING), model.encoder(ids, PADDING.long()))
    assert not torch.equal(model.encoder(ids, real=PADDING), model.encoder(ids))
    assert torch.equal(
        model.logits(ids, at=positions, real=PADDING), model.logits(ids, positions, PADDING)
    )
    with pytest.raises(TypeError, match="multiple values"):
        model.encoder(ids, real=PADDING, attention_mask=PADDING)


def test_replacing_the_padding_keeps_the_rest_of_the_mask():
    context = ForwardContext(Mask(None, DOCUMENTS, 2, True), stride=2)._replace(real=PADDING)
    assert context.real is PADDING and context.mask.document_ids is DOCUMENTS
    assert (context.mask.window, context.mask.causal, context.stride) == (2, True, 2)
