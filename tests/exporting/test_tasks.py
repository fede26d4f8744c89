"""Fine-tuned models in transformers' pipelines and in ONNX Runtime, against `predict`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import budgetlm
from budgetlm import UserError
from budgetlm.exporting import task_head
from evaluation import toy

pytestmark = pytest.mark.slow

TEXTS = ["  The red apple near the sky .\n", "The blue\tapple near the [SEP] stone ."]
MARKS = dict.fromkeys(("cls_token_id", "bos_token_id"), 2)
MARKS |= dict.fromkeys(("sep_token_id", "eos_token_id"), 3)
FIRST = {"pooling": "first"}
CASES = {  # the encoder, the data, the settings, the class, and whether ONNX is tried
    "classes": ("default", "classes", {}, "BudgetLMForSequenceClassification", True),
    "entities": ("default", "entities", {}, "BudgetLMForTokenClassification", False),
    "pairs": ("default", "pairs", FIRST, "BudgetLMForSequenceClassification", False),
    "cramming": (
        *("default", "classes", {"always_pairs": True, "segment_ids": False, "head_width": 24}),
        *("BudgetLMForSequenceClassification", False),
    ),
    "causal": ("shapes/petty/41m-l2", "number", FIRST, "BudgetLMForSequenceClassification", False),
    "export": ("export", "labels", {}, "BudgetLMForSequenceClassification", False),
    "our-bert": ("bert", "number", FIRST, "BertForSequenceClassification", False),
    "hf-bert": ("hf:bert", "entities", {}, "BertForTokenClassification", False),
    "hf-roberta": ("hf:roberta", "labels", FIRST, "RobertaForSequenceClassification", False),
    "hf-mean": ("hf:bert", "pairs", {}, "WithHeadForSequenceClassification", False),
    "hf-distil": ("hf:distilbert", "number", FIRST, "WithHeadForSequenceClassification", False),
    "hf-modern": ("hf:modernbert", "entities", {}, "WithHeadForTokenClassification", False),
}


def write_data(kind, folder):
    if kind == "entities":
        return {"data": toy.write_conll(folder / "a.conll", toy.tagged(80))}
    rows, header, options = list(toy.sentences(80, 3)), ("text", "label"), {}
    if kind == "labels":
        rows = [(text, "|".join(names)) for text, names in toy.with_two_labels(80)]
        options = {"label_separator": "|"}
    elif kind == "pairs":
        rows, header = [("The sky .", *row) for row in rows], ("text1", "text2", "label")
    else:
        rows = [(text, 1900.5 + 40 * n if kind == "number" else f"<{n}|") for text, n in rows]
    return {"data": toy.write_table(folder / "a.csv", rows, header)} | options


def ask(done, kind, predictions):
    inputs = [
        dict(zip(("text", "text_pair"), each.texts, strict=True))
        if kind == "pairs"
        else each.texts[0]
        for each in predictions
    ]
    options = {"truncation": True, "top_k": None}
    if kind == "entities":
        card = (done.folder / "README.md").read_text(encoding="utf-8")
        options = {"aggregation_strategy": re.search(r'aggregation_strategy="(\w+)"', card)[1]}
    asked = {"task": done.pipeline, "trust": done.remote_code, "inputs": inputs, "options": options}
    Path(f"{done.folder}.json").write_text(json.dumps(asked))


def test_exports_answer_as_predict_does_without_budgetlm(tiny_run, run_of, tmp_path):
    expected, trust = {}, {"trust_remote_code": True}
    for name, (encoder, kind, settings, architecture, onnx) in CASES.items():
        (folder := tmp_path / name).mkdir()
        if encoder.startswith("hf:"):
            model = toy.save_model(folder / "encoder", encoder[3:], **MARKS)
        elif encoder == "export":
            model = budgetlm.export(tiny_run, folder / "encoder").folder
        else:
            model = tiny_run if encoder == "default" else run_of(encoder)
        effort = toy.THOROUGH if kind == "entities" else toy.ONE_PASS
        options = effort | write_data(kind, folder) | settings | trust
        budgetlm.evaluate(model, save=folder / "saved", out=folder / "scores", **options)
        # Probabilities are compared, so the model need not have learned anything.
        task = folder / "saved" / "task.json"
        task.write_text(task.read_text().replace('"collapsed": true', '"collapsed": false'))
        task.with_name("checksums.json").unlink()
        done = budgetlm.export(folder / "saved", folder / "out", onnx=onnx, **trust)
        assert done.architecture == architecture, name
        assert done.remote_code == architecture.startswith(("BudgetLM", "WithHead"))
        assert ModelCard.load(done.folder / "README.md").data.pipeline_tag == done.pipeline
        for file in done.folder.glob("*.*"):
            assert str(tmp_path.parent).encode() not in file.read_bytes(), file
        texts = [TEXTS] if kind == "pairs" else TEXTS
        expected[done.folder] = kind, budgetlm.predict(folder / "saved", texts, **trust)
        ask(done, *expected[done.folder])
    released = Path(__file__).parents[1] / "formats" / "stored" / "task-model-1"
    done = budgetlm.export(released, tmp_path / "released")
    expected[done.folder] = "classes", budgetlm.predict(released, TEXTS)
    ask(done, *expected[done.folder])

    client = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("task_client.py"), *expected],
        env=os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")},
        capture_output=True,
        text=True,
    )
    assert client.returncode == 0, client.stderr[-3000:]
    for folder, (kind, predictions) in expected.items():
        found = json.loads(Path(f"{folder}.json").read_text())
        assert found["difference"] < 1e-4 if (folder / "onnx").exists() else len(found) == 1
        for ours, theirs in zip(predictions, found["pipeline"], strict=True):
            if kind == "entities":
                spans = [(each["start"], each["end"], each["label"]) for each in ours.label]
                assert [(e["start"], e["end"], e["entity_group"]) for e in theirs] == spans, folder
                assert spans, folder
            else:
                scores = {each["label"]: each["score"] for each in theirs}
                assert scores == pytest.approx(ours.probabilities or {"value": ours.label}, 1e-4)


def test_a_head_that_differs_from_predicts_leaves_nothing(tmp_path, monkeypatch):
    released = Path(__file__).parents[1] / "formats" / "stored" / "task-model-1"
    shape = task_head.TaskHead.shape.fget
    wrong = property(lambda head: shape(head) | {"classifier_pooling": "first"})
    monkeypatch.setattr(task_head.TaskHead, "shape", wrong)
    with pytest.raises(UserError, match="logits differ"):
        budgetlm.export(released, tmp_path / "out")
    assert not list(tmp_path.iterdir())
