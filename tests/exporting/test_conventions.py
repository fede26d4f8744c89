"""What users of transformers and peft expect of BERT, asked of each class that we export."""

import shutil

import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch.testing import assert_close

import budgetlm
from budgetlm.data.tokenizer import adopted
from budgetlm.runs.integrity import record
from evaluation import toy
from tiny import write_text_files

pytestmark = pytest.mark.slow

TRUST = {"trust_remote_code": True}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
HEADS = ["", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"]
HEADS += ["ForQuestionAnswering", "ForMultipleChoice"]
CLASSES = [(name, head) for name in ("default", "portable", "bert") for head in HEADS]
CLASSES += [("electra", "ForMaskedLM"), ("electra", "ForPreTraining")]
CLASSES += [("shapes/petty/41m-l2", "ForCausalLM")]
CLASSES += [("classes", "ForSequenceClassification"), ("entities", "ForTokenClassification")]


@pytest.fixture(scope="module")
def exported(tiny_run, run_of, tmp_path_factory):
    folders = {}

    def source(name, folder):
        if name == "adapted":
            start = toy.save_model(folder / "start", auto="AutoModelForMaskedLM", sep_token_id=3)
            tokenizer = transformers.AutoTokenizer.from_pretrained(start, sep_token="[SEP]")
            tokenizer.save_pretrained(start)
            options = {"data": write_text_files(folder / "notes", documents=20), "device": "cpu"}
            budgetlm.train(init=start, tokens=3000, out=folder / "run", **options)
            return folder / "run"
        if name not in ("classes", "entities"):
            return tiny_run if name == "default" else run_of(name)
        marks = {f"{mark}_token_id": 2 for mark in ("cls", "sep", "bos", "eos")}
        encoder = toy.save_model(folder / "encoder", "modernbert", **marks)
        data = toy.write_conll(folder / "a.conll", toy.tagged(80))
        data = toy.write_table(folder / "a.csv", toy.sentences(80)) if name == "classes" else data
        options = toy.FAST | {"data": data, "out": folder / "scores", "epochs": 6}
        return budgetlm.evaluate(encoder, save=folder / "saved", **options).saved_model

    def exported(name):
        if name not in folders:
            folder = tmp_path_factory.mktemp("export")
            folders[name] = budgetlm.export(source(name, folder), folder / "out").folder
        return folders[name]

    return exported


def load(folder, head, **options):
    return getattr(transformers, f"AutoModel{head}").from_pretrained(folder, **TRUST | options)


def inputs_for(folder, head):
    texts = ["The red apple is near the sky.", "green grass"], ["The apple.", "The snow"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **TRUST)
    inputs = tokenizer(*texts, padding=True, return_tensors="pt")
    return {key: ids[None] if head == "ForMultipleChoice" else ids for key, ids in inputs.items()}


@pytest.mark.parametrize(("name", "head"), CLASSES)
def test_a_class_takes_the_usual_arguments(name, head, exported, tmp_path):
    model, inputs = load(exported(name), head), inputs_for(exported(name), head)
    plain = model(**inputs)[0]
    assert_close(model(**inputs, return_dict=False)[0], plain)
    vectors = model.get_input_embeddings()(inputs["input_ids"])
    assert_close(model(**inputs | {"input_ids": None}, inputs_embeds=vectors)[0], plain)
    assert not torch.allclose(
        model(**inputs | {"input_ids": None}, inputs_embeds=-vectors)[0], plain
    )
    with pytest.raises(ValueError, match="input_ids"):
        model(**inputs, inputs_embeds=vectors)

    model.save_pretrained(tmp_path)
    kept = inputs["attention_mask"].bool().flatten(0, -2)
    real = kept if plain.shape[:2] == kept.shape else slice(None)
    for attention in ("sdpa", "eager"):
        again, report = load(
            tmp_path, head, attn_implementation=attention, output_loading_info=True
        )
        assert not report["missing_keys"]
        assert_close(again(**inputs)[0][real], plain[real], **CLOSE)
    found = again(**inputs, output_attentions=True, output_hidden_states=True)
    assert_close(found[0][real], plain[real], **CLOSE)
    assert len(found.hidden_states) - 1 == len(found.attentions) > 0
    for weights in found.attentions:
        assert_close((weights * kept[:, None, None]).sum(-1), torch.ones(weights.shape[:3]))
    halved = load(tmp_path, head, dtype=torch.bfloat16)(**inputs)[0]
    assert halved.dtype == torch.bfloat16 and halved.isfinite().all()


@pytest.mark.parametrize(("name", "head"), CLASSES)
def test_gradient_checkpointing_keeps_less_and_changes_no_gradient(name, head, exported):
    model, inputs = load(exported(name), head).train(), inputs_for(exported(name), head)

    def step():
        kept = []
        model.zero_grad()
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            loss = model(**inputs)[0].sin().mean()
        loss.backward()
        return len(kept), {key: p.grad for key, p in model.named_parameters() if p.grad is not None}

    usual, expected = step()
    model.gradient_checkpointing_enable()
    fewer, found = step()
    assert fewer < usual
    assert_close(found, expected)


@pytest.mark.parametrize("name", ["default", "portable", "bert", "adapted", "classes"])
def test_a_lora_classifier_learns_and_is_the_same_at_every_load(name, exported, tmp_path):
    head = "ForSequenceClassification"
    inputs = inputs_for(exported(name), head) | {"labels": torch.tensor([0, 1])}
    # peft has no default for transformers' ModernBERT.
    layers = {"target_modules": "all-linear"} if name == "portable" else {}
    config = peft.LoraConfig(task_type="SEQ_CLS", **layers)
    model = peft.get_peft_model(load(exported(name), head), config).eval()
    before, optimizer = model(**inputs).loss, torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(5):
        model(**inputs).loss.backward()
        optimizer.step()
    assert model(**inputs).loss < before
    assert any(weight.any() for key, weight in model.named_parameters() if "lora_B" in key)
    model.save_pretrained(tmp_path)
    again = peft.PeftModel.from_pretrained(load(exported(name), head), tmp_path)
    assert_close(again(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("mean_resizing", [True, False])
@pytest.mark.parametrize("name", ["default", "portable"])
def test_an_added_token_does_not_become_the_top_guess(name, mean_resizing, tiny_corpus, tmp_path):
    overrides = {"model.depth": 1, "model.width": 32, "model.length": 32, "batch.size": 8}
    options = {"data": tiny_corpus, "overrides": overrides, "device": "cpu"}
    budgetlm.train(recipe=name, tokens=1000, out=tmp_path / "run", **options)
    budgetlm.export(tmp_path / "run", tmp_path / "out")
    fill = transformers.pipeline("fill-mask", tmp_path / "out", **TRUST)
    before = [guess["token"] for guess in fill("The red [MASK].")]
    fill.tokenizer.add_tokens(["quokka"])
    fill.model.resize_token_embeddings(
        fill.model.config.vocab_size + 1, mean_resizing=mean_resizing
    )
    assert [guess["token"] for guess in fill("The red [MASK].")] == before


@pytest.mark.parametrize("name", ["default", "portable", "bert"])
def test_a_tokenizer_like_robertas_can_put_spaces_before_split_words(name, run_of, tmp_path):
    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    words.train_from_iterator(["red apple red apple"], trainers.BpeTrainer(show_progress=False))
    run = shutil.copytree(run_of(name), tmp_path / "run")
    adopted(words).save(str(run / "tokenizer.json"))
    record(run, ["tokenizer.json"], {})
    budgetlm.export(run, out := tmp_path / "out")
    plain = transformers.AutoTokenizer.from_pretrained(out, **TRUST)
    assert plain("red apple").tokens() == ["[CLS]", "red", "Ġapple", "[SEP]"]
    # For any ModernBERT, AutoTokenizer passes over the class that the folder names.
    loader = transformers.GPT2Tokenizer if name == "portable" else transformers.AutoTokenizer
    trust = TRUST if name == "default" else {}
    spaced = loader.from_pretrained(out, add_prefix_space=True, **trust)
    found = spaced(["red", "apple"], is_split_into_words=True, return_offsets_mapping=True)
    assert found.tokens() == ["[CLS]", "Ġred", "Ġapple", "[SEP]"]
    assert found["offset_mapping"][1:3] == [(0, 3), (0, 5)] and len(spaced) == len(plain)


def test_a_tokenizer_like_modernberts_keeps_its_marks_and_its_normaliser(run_of, tmp_path):
    words = Tokenizer(models.BPE())
    words.normalizer, words.pre_tokenizer = normalizers.NFC(), pre_tokenizers.ByteLevel(False)
    words.train_from_iterator(["caf\xe9"], trainers.BpeTrainer(show_progress=False))
    adopted(words).save(str((run := run_of("default")) / "tokenizer.json"))
    record(run, ["tokenizer.json"], {})
    budgetlm.export(run, out := tmp_path / "out")
    loaded = transformers.AutoTokenizer.from_pretrained(out, **TRUST)
    assert loaded("cafe\u0301").tokens() == ["[CLS]", "caf\xc3\xa9", "[SEP]"]


def test_fill_agrees_with_the_pipeline_and_keeps_words_apart(tiny_run, exported):
    fill = transformers.pipeline("fill-mask", exported("default"), **TRUST)
    for before in ("", " ", "\n", "\u00a0", " \t "):
        for after in (" is near", "\nis near", "\u00a0is", ". ", ""):
            text = f"The red{before}[MASK]{after}"
            [ours], theirs = budgetlm.fill(tiny_run, text).predictions, fill(text)[0]
            assert ours[0].token == theirs["token_str"].strip(" "), text
            assert ours[0].probability == pytest.approx(theirs["score"], abs=0.01), text
    assert budgetlm.fill(tiny_run, "The red[MASK] is near").text == "The red apple is near"
    assert budgetlm.fill(tiny_run, "The red\n[MASK] is near").text == "The red\napple is near"
