import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard

import budgetlm
from budgetlm import UserError
from budgetlm.data.tokenizer import special_ids
from budgetlm.exporting import custom, stock
from budgetlm.objective.language import LanguageObjective
from evaluation import toy
from tiny import TINY
from tiny_models import RECIPE_CASES, skip_if_repeated

pytestmark = pytest.mark.slow

STOCK = {"bert": "BertForMaskedLM", "portable": "ModernBertForMaskedLM"}
OWN = "BudgetLMForMaskedLM"


def largest_difference(run, out):
    import transformers

    ids = torch.randint(64, (2, 19))
    causal = budgetlm.load_run(run).recipe.model.causal
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    loaded = auto.from_pretrained(out, trust_remote_code=True)
    logits = loaded(ids).logits, budgetlm.load_run(run).load_model().logits(ids)
    return (logits[0].log_softmax(-1) - logits[1].log_softmax(-1)).abs().max()


@pytest.mark.parametrize("name", RECIPE_CASES)
def test_every_recipe_exports_and_needs_remote_code_only_without_a_stock_equal(
    name, run_of, tmp_path
):
    skip_if_repeated(name)
    done = budgetlm.export(run := run_of(name), tmp_path)
    own = "BudgetLMForCausalLM" if "petty" in name else OWN
    assert done.architecture == STOCK.get(name.rpartition("/")[2], own)
    assert done.remote_code == (done.architecture == own) == any(tmp_path.glob("*.py"))
    assert largest_difference(run, tmp_path) < 1e-4


@pytest.mark.parametrize(
    ("name", "changes", "is_stock"),
    [
        ("bert", {"model.bias": False, "model.embedding.segments": False}, True),
        ("bert", {"model.ffn.activation": "relu"}, False),
        ("portable", {"model.bias": True, "model.ffn.activation": "relu2"}, True),
        ("portable", {"model.head.bias": "none", "model.position.base": 500.0}, True),
        ("portable", {"model.head_dim": 8}, False),
        ("portable", {"objective.kind": "causal"}, False),
        ("portable", {"model.layers": [{"at": [-1], "ffn": {"kind": "dense"}}]}, False),
    ],
)
def test_a_changed_recipe_is_stock_only_while_it_is_equal(
    name, changes, is_stock, run_of, tmp_path
):
    assert budgetlm.export(run := run_of(name, changes), tmp_path).remote_code != is_stock
    assert largest_difference(run, tmp_path) < 1e-4


def test_a_causal_export_generates_as_the_run_would_and_takes_new_tokens(run_of, tmp_path):
    import transformers

    budgetlm.export(run := run_of("shapes/petty/41m-l2"), tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, trust_remote_code=True)
    model, ids = budgetlm.load_run(run).load_model(), torch.tensor([[9, 17, 30]])
    written = loaded.generate(ids, max_new_tokens=4, do_sample=False)
    assert torch.equal(written[:, 3:], model.logits(written).argmax(-1)[:, 2:-1])
    size = loaded.config.vocab_size
    loaded.resize_token_embeddings(size + 2)
    assert loaded(torch.tensor([[size + 1]])).logits.shape[-1] == size + 2
    assert ModelCard.load(tmp_path / "README.md").data.pipeline_tag == "text-generation"


def test_a_detector_exports_with_its_generator_and_its_own_class(run_of, tmp_path):
    import transformers

    budgetlm.export(run := run_of("electra"), tmp_path)
    model, ids = budgetlm.load_run(run).load_model(), torch.randint(64, (2, 9))
    loaded, report = transformers.AutoModelForPreTraining.from_pretrained(
        tmp_path, trust_remote_code=True, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    torch.testing.assert_close(loaded(ids).logits, model.detect(ids)[0])
    filling = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path, trust_remote_code=True)
    filling(ids, labels=ids).loss.backward()
    assert filling.generator.narrow.weight.grad.any()
    card = (tmp_path / "README.md").read_text()
    assert "A replaced-token detector" in card and "small generator" in card


def test_code_that_cannot_be_copied_or_run_leaves_nothing(tiny_run, tmp_path, monkeypatch):
    source = custom.model_source
    monkeypatch.setattr(custom, "model_source", lambda *given: source(*given) + "absent\n")
    with pytest.raises(UserError, match="NameError: name 'absent' is not defined"):
        budgetlm.export(tiny_run, tmp_path / "out")
    monkeypatch.setattr(LanguageObjective, "assemble", staticmethod(lambda spec: spec.build()))
    with pytest.raises(UserError, match="cannot copy <lambda>"):
        budgetlm.export(tiny_run, tmp_path / "new" / "out")
    assert not list(tmp_path.iterdir())


def answers_of(folder):
    run = budgetlm.load_run(folder)
    tokenizer, special, encoder = (
        run.tokenizer,
        special_ids(run.tokenizer),
        run.load_model().encoder,
    )
    texts = ["The red apple is near the blue sky.", "Green grass"]
    ids = tokenizer.encode("The red apple.").ids
    return {
        "texts": texts,
        "means": [
            encoder(torch.tensor([tokenizer.encode(t).ids]))[0].mean(0).tolist() for t in texts
        ],
        "masked": "The red [MASK].",
        "masked_ids": [*ids[:-3], special.mask, *ids[-2:]],
        "length": run.recipe.model.length,
        "limited": run.recipe.model.max_length is not None,
    }


def test_real_clients_use_an_export_without_budgetlm(tiny_run, run_of, tmp_path):
    runs = {"default": tiny_run, "portable": run_of("portable"), "bert": run_of("bert")}
    for name, run in runs.items():
        done = budgetlm.export(run, tmp_path / name, onnx=name != "portable")
        fills = {"The red [MASK] is near": "apple", "near the blue [MASK].": "sky"}
        facts = {"fills": fills if name == "default" else {}, "onnx": bool(done.onnx)}
        facts |= answers_of(run) | {"remote_code": done.remote_code}
        (tmp_path / f"{name}.json").write_text(json.dumps(facts))
    client = subprocess.run(
        [
            sys.executable,
            "-P",
            Path(__file__).with_name("client.py"),
            *map(tmp_path.joinpath, runs),
        ],
        env=os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")},
        capture_output=True,
        text=True,
    )
    assert client.returncode == 0, client.stderr[-3000:]
    uses = ["fill_mask", "embed", "read_long_input", "add_tokens", "fine_tune"]
    expected = {"default": [*uses, "run_onnx"], "portable": uses, "bert": [*uses, "run_onnx"]}
    assert json.loads(client.stdout.splitlines()[-1]) == expected


@pytest.mark.parametrize("fault", ["swapped weights", "padding"])
def test_a_mismatch_fails_and_leaves_nothing(run_of, tmp_path, monkeypatch, fault):
    if fault == "padding":
        import transformers

        forward = transformers.BertForMaskedLM.forward
        monkeypatch.setattr(
            transformers.BertForMaskedLM, "forward", lambda self, ids, mask: forward(self, ids)
        )
    else:
        monkeypatch.setitem(stock._BERT, "mixer.key", "attention.self.value")
        monkeypatch.setitem(stock._BERT, "mixer.value", "attention.self.key")
    with pytest.raises(UserError, match="logits differ"):
        budgetlm.export(run_of("bert"), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tiny_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt", tiny_run):
        with pytest.raises(UserError, match="is taken"):
            budgetlm.export(tiny_run, out)


def test_the_card_gives_scores_and_no_path_and_keeps_text_as_text(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    recipe = json.loads((run / "recipe.json").read_text()) | {"name": "a|b <img> [x](y)"}
    (run / "recipe.json").write_text(json.dumps(recipe))
    glue = toy.write_glue(tmp_path / "glue")
    score = budgetlm.evaluate(run, tasks="sst2", data=glue, **toy.ONE_PASS).average
    budgetlm.export(run, tmp_path / "out")
    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert card.data.pipeline_tag == "fill-mask"
    assert f"| sst2 | accuracy | {score:.1f} |" in card.text and "(a subset)" in card.text
    assert r"a\|b &lt;img&gt; \[x\](y)" in card.text and "--data CORPUS" in card.text
    for file in (tmp_path / "out").iterdir():
        assert str(tmp_path.parent).encode() not in file.read_bytes(), file


def test_the_cards_command_trains_the_same_weights(tmp_path, command, monkeypatch):
    options = {"tokens": 2000, "seed": 7, "device": "cpu", "overrides": TINY}
    budgetlm.train(out=tmp_path / "run", **options)
    monkeypatch.chdir(budgetlm.export(tmp_path / "run", tmp_path / "out").folder)
    [line] = [each for each in Path("README.md").read_text().splitlines() if "--recipe" in each]
    assert command(*shlex.split(line)[1:], "--out", "again")[0] == 0
    weights = [
        (run / "model.safetensors").read_bytes() for run in (Path("again"), tmp_path / "run")
    ]
    assert weights[0] == weights[1]


def test_pairs_are_aligned_through_an_export_even_without_token_types(tiny_run, tmp_path):
    import transformers

    budgetlm.export(tiny_run, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    loaded = transformers.AutoModel.from_pretrained(tmp_path, trust_remote_code=True)
    texts = ["The red apple.", "Green grass"], ["The apple is near the sky.", "Snow"]
    inputs = tokenizer(*texts, padding=True, return_tensors="pt")
    ids, mask, types = (inputs[key] for key in ("input_ids", "attention_mask", "token_type_ids"))
    encoder = budgetlm.load_run(tiny_run).load_model().encoder
    ours, kept = encoder(ids, mask.bool(), types), mask.bool()
    assert (ours - encoder(ids, kept))[kept].abs().max() > 0.1
    torch.testing.assert_close(loaded(**inputs)[0][kept], ours[kept])
    torch.testing.assert_close(loaded(ids, mask)[0][kept], ours[kept])
    loaded.resize_token_embeddings((size := loaded.config.vocab_size) + 1, mean_resizing=False)
    assert loaded(ids.masked_fill(types > 0, size), mask, types)[0].isfinite().all()
