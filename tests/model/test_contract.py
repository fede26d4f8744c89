"""What every shipped recipe must do. A new recipe file gets these tests by being there."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from budgetlm.model.block import Block
from budgetlm.model.compile import compile_model
from budgetlm.model.counting import build_empty, count_params
from budgetlm.model.head.losses import IGNORED
from tiny_models import VOCABULARY, examples, tiny_model, tiny_recipe, training_loss, unlike_recipes

pytestmark = pytest.mark.parametrize("name", unlike_recipes())


def test_gradients_reach_every_parameter(name):
    model = tiny_model(name)
    training_loss(name, model, examples(name)).backward()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_the_optimisers_hold_every_parameter_once(name):
    model = tiny_model(name)
    optimizers = tiny_recipe(name).optim.build(model, torch.float32)
    held = [id(p) for one in optimizers for group in one.param_groups for p in group["params"]]
    assert sorted(held) == sorted(map(id, model.parameters()))


def test_padding_cannot_change_real_tokens(name):
    encoder, ids = tiny_model(name).encoder, examples(name).ids
    lengths = [32, 20, 5, 1]
    attention_mask = torch.arange(32) < torch.tensor(lengths)[:, None]
    padded = encoder(ids.masked_fill(~attention_mask, 7), attention_mask)
    for row, length in enumerate(lengths):
        assert_close(padded[row, :length], encoder(ids[row : row + 1, :length])[0])


def test_a_padded_batch_trains_with_dropout_in_mixed_precision(name):
    encoder, ids = tiny_model(name, **{"model.dropout": 0.1}).encoder.train(), examples(name).ids
    attention_mask = torch.arange(19) < torch.tensor([[19], [12], [5], [1]])
    with torch.autocast("cpu", torch.bfloat16):
        states, others = encoder.encode(ids[:, :19], attention_mask)
    sum(
        (each.mean() for each in others), (states * torch.randn_like(states))[attention_mask].sum()
    ).backward()
    grads = [p.grad for p in encoder.parameters()]
    assert all(grad is not None and grad.isfinite().all() for grad in grads)
    assert all(grad.any() for grad in grads if grad.ndim > 1)


def test_the_loss_is_that_of_the_logits(name):
    model, (ids, positions, targets) = tiny_model(name), examples(name)
    targets[0, 1:] = IGNORED
    logits = model.logits(ids, positions).flatten(0, 1)
    assert_close(
        model(ids, positions, targets)[0],
        F.cross_entropy(logits, targets.flatten(), reduction="sum"),
    )


def test_the_target_cannot_leak_into_its_own_prediction(name):
    objective, model = tiny_recipe(name).objective, tiny_model(name)
    rows = np.random.default_rng(0).integers(4, 60, (4, 32))
    first = objective.examples(rows, VOCABULARY, seed=0, first_index=0)
    if objective.kind == "causal":
        later = torch.arange(32) > 10
        seen, unseen = (
            model.logits(ids, first.positions) for ids in (first.ids, first.ids + later)
        )
        assert torch.equal(first.targets[:, 10], first.ids[:, 11])
        assert torch.equal(seen[:, :11], unseen[:, :11])
        assert not torch.equal(seen[:, 11], unseen[:, 11])
        return
    hidden = first.ids.numpy() == VOCABULARY.mask
    second = objective.examples(rows + hidden, VOCABULARY, seed=0, first_index=0)
    assert (first.targets != second.targets).sum() == hidden.sum() > 0
    assert torch.equal(
        model.logits(first.ids, first.positions), model.logits(second.ids, second.positions)
    )


def test_predicting_at_some_positions_equals_predicting_at_all(name):
    model, (ids, positions, _) = tiny_model(name), examples(name)
    assert_close(
        model.logits(ids, positions), model.logits(ids)[torch.arange(4)[:, None], positions]
    )


def test_save_and_load_round_trips(name):
    model, ids = tiny_model(name), examples(name).ids
    recipe = tiny_recipe(name)
    copy = build_empty(type(recipe).model_validate_json(recipe.model_dump_json()).model)
    copy.load_state_dict(load(save(model.state_dict())), assign=True)
    assert torch.equal(copy.eval().logits(ids), model.logits(ids))


def test_the_counted_parameters_are_those_built(name):
    built = sum(parameter.numel() for parameter in tiny_model(name).parameters())
    assert count_params(tiny_recipe(name).model).total == built


def test_blocks_compile_whole_and_once_for_all_layers(name):
    model, batch = tiny_model(name).train(), examples(name)
    keys = list(model.state_dict())
    torch.manual_seed(0)
    unlike_blocks = set()

    def note(block, given):
        shapes = tuple((key, p.shape) for key, p in block.named_parameters())
        unlike_blocks.add((shapes, given[0].shape))

    blocks = [each for each in model.modules() if isinstance(each, Block)]
    hooks = [block.register_forward_pre_hook(note) for block in blocks]
    eager = training_loss(name, model, batch)
    for hook in hooks:
        hook.remove()
    counter = CompileCounterWithBackend("eager")
    compile_model(model, counter)
    torch.manual_seed(0)
    assert_close(training_loss(name, model, batch), eager)
    batch.targets[2:] = IGNORED
    training_loss(name, model, batch._replace(ids=batch.ids.flip(0))).backward()
    spec = tiny_recipe(name).model
    head, last = spec.generator is None, getattr(spec.stack, "sparse_last", False)
    assert counter.frame_count == len(unlike_blocks) + head + last
    assert list(model.state_dict()) == keys
