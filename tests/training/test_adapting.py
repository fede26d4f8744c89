"""`train --init` with a transformers model or an export, and `loss` and `fill` of either."""

import json
import shutil

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.testing import assert_close

import budgetlm
from budgetlm import UserError, leaderboard
from budgetlm.objective.adapted_model import config_of
from budgetlm.runs.pretrained import open_model
from evaluation import toy
from tiny import write_text_files

SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 36}
WIDTHS = {"hidden_size": 32, "intermediate_size": 64}
KINDS = {
    "bert": WIDTHS,
    "distilbert": {"dim": 32, "hidden_dim": 64},
    "roberta": WIDTHS,
    "modernbert": WIDTHS
    | {"cls_token_id": 0, "sep_token_id": 2, "bos_token_id": 0, "eos_token_id": 2},
}
TEXT = "The red [MASK] is near the blue sky."
SHORT = {"tokens": 2000, "device": "cpu", "precision": "fp32"}
FAST = {"batch.size": 4, "optim.lr": 0.003}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return write_text_files(tmp_path_factory.mktemp("adapting") / "notes", documents=20)


@pytest.fixture(scope="module")
def saved(notes):
    """Saves a tiny random model of a kind. All have RoBERTa's marks, and an odd number of ids."""
    marks = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "mask": "<mask>"}
    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=[*marks.values()], show_progress=False)
    words.train([str(notes / "0.txt")], trainer)
    words.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    named = {f"{name}_token": mark for name, mark in marks.items()}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **named)

    def save(kind, auto="AutoModelForMaskedLM"):
        if not (folder := notes.parent / f"{kind}-{auto}").exists():
            torch.manual_seed(0)
            sizes = SIZES | KINDS.get(kind, {"n_embd": 32}) | {"vocab_size": len(tokenizer)}
            config = transformers.AutoConfig.for_model(kind, pad_token_id=1, **sizes)
            getattr(transformers, auto).from_config(config).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="module")
def adapted(saved, notes):
    out = notes.parent / "run"
    budgetlm.train(init=saved("roberta"), data=notes, out=out, overrides=FAST, **SHORT)
    return out


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_and_exports_to_its_own_class(saved, notes, tmp_path, kind):
    result = budgetlm.train(
        init=saved(kind), data=notes, out=tmp_path / "run", overrides=FAST, **SHORT
    )
    corpus = budgetlm.load_run(tmp_path / "run").config.data.folder
    assert result.parent_val_loss == pytest.approx(
        budgetlm.loss(saved(kind), corpus).loss, abs=1e-4
    )
    assert result.val_loss < result.parent_val_loss - 0.3

    exported = budgetlm.export(tmp_path / "run", tmp_path / "out")
    [architecture] = json.loads((saved(kind) / "config.json").read_text())["architectures"]
    assert (exported.architecture, exported.remote_code) == (architecture, False)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    model = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "out")
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    ids = theirs(TEXT.replace(" [MASK]", "<mask>"), return_tensors="pt")["input_ids"]
    logits = model(input_ids=ids).logits[ids == theirs.mask_token_id][0, 4:]
    best = budgetlm.fill(tmp_path / "run", TEXT).predictions[0][0]
    assert best.probability == pytest.approx(logits.softmax(0).max().item(), rel=1e-4)
    card = (tmp_path / "out" / "README.md").read_text()
    assert "United <mask>." in card and str(tmp_path.parent) not in card


def test_the_loss_and_gradients_are_those_of_transformers(saved):
    ours = open_model(saved("bert")).load_model()
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(saved("bert"))
    ids, positions = torch.tensor([[9, 3, 11, 3, 13]]), torch.tensor([[3, 1, 0]])
    summed, _ = ours(ids, positions, torch.tensor([[12, 10, -100]]))
    labels = torch.tensor([[-100, -100, 10, -100, 12, -100, -100]])
    expected = 2 * theirs(input_ids=torch.tensor([[0, 9, 3, 11, 3, 13, 2]]), labels=labels).loss
    (summed + expected).backward()
    assert_close(summed, expected)
    assert_close(*([p.grad for p in model.parameters()] for model in (ours, theirs)))


def test_it_resumes_exactly_without_the_first_model(saved, notes, adapted, tmp_path):
    first, run = shutil.copytree(saved("roberta"), tmp_path / "first"), tmp_path / "run"
    options = {"overrides": FAST, "job_seconds": 1e-3, "snapshots": 0.5} | SHORT
    budgetlm.train(init=first, data=notes, out=run, **options)
    shutil.rmtree(first)
    assert budgetlm.fill(run, TEXT).unfinished.steps == 1
    budgetlm.resume(run)
    resumed, whole = (budgetlm.load_run(each).load_model().state_dict() for each in (run, adapted))
    assert_close(resumed, whole, rtol=0, atol=0)
    budgetlm.train(init=run / "snapshots/0.5", out=tmp_path / "more", **SHORT)
    assert budgetlm.export(tmp_path / "more", tmp_path / "out").architecture == "RobertaForMaskedLM"


def test_it_is_evaluated_but_enters_no_track(adapted, tmp_path):
    run = shutil.copytree(adapted, tmp_path / "run")
    table = toy.write_table(tmp_path / "task.csv", toy.sentences(40))
    scores = budgetlm.evaluate(run, data=table, seeds=1, epochs=1, save=tmp_path / "task")
    assert (scores.model.kind, scores.model.run_id) == ("run", budgetlm.load_run(run).config.run_id)
    shutil.rmtree(run)
    assert len(budgetlm.predict(tmp_path / "task", ["The red apple."])) == 1
    with pytest.raises(leaderboard.Rejected, match="from scratch"):
        leaderboard.add(adapted, tmp_path / "board")


@pytest.mark.slow
def test_its_onnx_graph(adapted, tmp_path):
    assert budgetlm.export(adapted, tmp_path / "out", onnx=True).onnx.is_file()


def test_our_own_export_goes_on_without_running_its_code(tiny_run, notes, tmp_path):
    out = tmp_path / "out"
    assert budgetlm.export(tiny_run, out).remote_code
    for code in out.glob("*.py"):
        code.unlink()
    assert budgetlm.fill(out, TEXT) == budgetlm.fill(tiny_run, TEXT)
    result = budgetlm.train(init=out, data=notes, out=tmp_path / "run", **SHORT | {"tokens": 4000})
    run, parent = budgetlm.load_run(tmp_path / "run"), budgetlm.load_run(tiny_run)
    assert result.parent_val_loss < result.unigram_loss and result.continued_from.startswith("out@")
    assert run.recipe.optim.lr == pytest.approx(0.4 * parent.recipe.optim.lr, rel=0.05)


def test_what_cannot_be_adapted_is_refused(saved, notes, adapted, tmp_path):
    for options, message in [
        ({"init": saved("bert", "AutoModel")}, "without its masked-LM head"),
        ({"init": saved("gpt2", "AutoModelForCausalLM")}, "not a masked language model"),
        ({"init": notes}, "not a run"),
        ({"data": None}, "Name the text to adapt"),
        ({"recipe": "default"}, "takes no --recipe"),
        ({"overrides": {"model.length": 64, "batch.size": 1}}, "model.length to 34 or less"),
        ({"overrides": {"model.depth": 3, "batch.size": 1}}, "model.depth cannot be set"),
        ({"init": None, "recipe": adapted}, "train --init"),
    ]:
        usual = {"init": saved("bert"), "data": notes, "overrides": FAST} | SHORT
        with pytest.raises(UserError, match=message):
            budgetlm.train(out=tmp_path / "run", **usual | options)
    assert not (tmp_path / "run").exists()


def test_a_stored_configuration_chooses_no_code():
    keys = "attn_implementation", "_attn_implementation_internal", "auto_map"
    config = config_of(json.dumps({"model_type": "bert"} | dict.fromkeys(keys, "some/kernel")))
    assert "some/kernel" not in str(vars(config))
