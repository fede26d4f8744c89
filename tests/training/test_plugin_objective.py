"""Objectives from another package, some with models that are not budgetlm's."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError
from budgetlm.optim.muon import Muon
from installed import install
from tiny import STEP_TOKENS, TINY, set_flags
from tiny_training import interrupted, train, weights

KINDS = {"continuation": "Continuation", "images": "Images", "scaled": "Scaled"}


@pytest.fixture(autouse=True)
def _installed(tmp_path):
    source = Path(__file__).with_name("other_objectives.py")
    with install(tmp_path / "site", source, "objective", **KINDS):
        yield


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize(("kind", "steps"), [("continuation", 100), ("images", 30)])
def test_another_model_learns(tiny_corpus, tmp_path, kind, steps):
    changes = {"objective.kind": kind, "optim.kind": "adamw", "optim.lr": 5e-3}
    options = {"recipe": "vanilla", "tokens": steps * STEP_TOKENS}
    result = train(tiny_corpus, tmp_path / "run", changes, **options)
    assert result.val_loss < 0.6 * result.unigram_loss
    run = budgetlm.load_run(tmp_path / "run")
    assert result.params.total == sum(p.numel() for p in run.load_model().parameters())
    assert run.environment.versions["other_objectives"] == "1.0"
    assert budgetlm.loss(run.folder, tiny_corpus).loss == pytest.approx(result.val_loss, abs=1e-4)


@pytest.mark.parametrize("kind", ["continuation", "images"])
def test_another_model_resumes_exactly_under_the_default_recipe(tiny_corpus, tmp_path, kind):
    changes = {"objective.kind": kind, "model.dropout": 0.1, "batch.micro": 4}
    train(tiny_corpus, tmp_path / "whole", changes, tokens=8 * STEP_TOKENS)
    interrupted(tiny_corpus, tmp_path / "parts", changes, tokens=8 * STEP_TOKENS)
    budgetlm.resume(tmp_path / "parts")
    assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_what_needs_our_encoder_refuses_another_model(command, tiny_corpus, tmp_path):
    run, flags = tmp_path / "run", set_flags(TINY | {"objective.kind": "images"})
    flags += ["--tokens", 1000, "--data", tiny_corpus, "--out", run]
    assert "cannot evaluate" in command("train", *flags, "--eval")[2] and not run.exists()
    status, summary, _ = command("train", *flags)
    assert status == 0 and summary.endswith(f"Next: budgetlm report {run}\n")
    (table := tmp_path / "task.csv").write_text(
        "text,label\n" + "".join(f"a {n},{'xy'[n % 2]}\n" for n in range(60))
    )
    for use in (
        lambda: budgetlm.fill(run, "A [MASK]"),
        lambda: budgetlm.loss(run, table),
        lambda: budgetlm.export(run, tmp_path / "out"),
        lambda: budgetlm.evaluate(run, data=table),
    ):
        with pytest.raises(UserError, match="images objective trains a model of its own"):
            use()


def test_an_objective_for_our_encoder_sets_the_loss(tiny_corpus, tmp_path):
    losses = []
    for factor in 1.0, 3.0:
        changes = {"objective.kind": "scaled", "objective.factor": factor}
        train(tiny_corpus, out := tmp_path / str(factor), changes, tokens=3 * STEP_TOKENS)
        losses.append(budgetlm.load_run(out).metrics()[0].loss)
    assert losses[1] == pytest.approx(3 * losses[0]) and budgetlm.fill(out, "[MASK]").predictions
    with pytest.raises(UserError, match="Did you mean factor"):
        budgetlm.describe("default", {"objective.kind": "scaled", "objective.facter": 1.0})


def test_muon_passes_over_frozen_and_unused_layers_and_needs_one_that_is_neither():
    model = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    used, _, frozen = model
    before = [layer.weight.clone() for layer in (used, frozen.requires_grad_(False))]
    muon, _ = Muon(lr=0.1).build(model, torch.float32)
    used(torch.ones(4)).sum().backward()
    muon.step()
    assert not used.weight.equal(before[0]) and frozen.weight.equal(before[1])
    with pytest.raises(UserError, match="hidden linear layers"):
        Muon(lr=0.1).build(nn.Conv2d(1, 1, 1), torch.float32)
