"""What users of an export do. It runs in a process that cannot import budgetlm or pydantic.

Each argument is a folder, beside which `FOLDER.json` holds what the run itself answers.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.modules["budgetlm"] = sys.modules["pydantic"] = None

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402
from torch.testing import assert_close  # noqa: E402

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def fill_mask(folder, trust, expected):
    fill = transformers.pipeline("fill-mask", model=folder, **trust)
    for text, word in expected["fills"].items():
        assert fill(text)[0]["token_str"].strip() == word, (text, fill(text))
    assert fill.tokenizer(expected["masked"])["input_ids"] == expected["masked_ids"]


def embed(folder, trust, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
    model = transformers.AutoModel.from_pretrained(folder, **trust)
    inputs = tokenizer(expected["texts"], padding=True, return_tensors="pt")
    found = model(**inputs, output_hidden_states=True)
    assert len(found.hidden_states) == model.config.num_hidden_layers + 1
    kept = inputs["attention_mask"][..., None]
    means = torch.tensor(expected["means"])
    assert_close((found.last_hidden_state * kept).sum(1) / kept.sum(1), means, **CLOSE)
    sentences = SentenceTransformer(folder, device="cpu", **trust)
    assert_close(sentences.encode(expected["texts"], convert_to_tensor=True), means, **CLOSE)
    assert np.isfinite(sentences.encode("red apple " * 500)).all()


def read_long_input(folder, trust, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
    model = transformers.AutoModel.from_pretrained(folder, **trust)
    text = "red apple " * 200
    assert len(tokenizer(text, truncation=True)["input_ids"]) == expected["length"]
    try:
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
    except (ValueError, RuntimeError) as error:
        assert expected["limited"] and str(expected["length"]) in str(error)
    else:
        assert not expected["limited"] and states.shape[1] > 400 and states.isfinite().all()


def add_tokens(folder, trust, expected):
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, **trust)
    size, ids = model.config.vocab_size, torch.tensor([[5, 6, 7]])
    before = model(ids).logits
    model.resize_token_embeddings(size + 3, mean_resizing=False)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        after = transformers.AutoModelForMaskedLM.from_pretrained(saved, **trust)(ids).logits
    assert after.shape[-1] == size + 3
    assert_close(after[..., :size], before)


def fine_tune(folder, trust, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
    encoded = [tokenizer(text) for text in expected["texts"]]
    tasks = {
        "SequenceClassification": lambda n, ids: {"labels": n},
        "TokenClassification": lambda n, ids: {"labels": [each % 2 for each in ids]},
        "QuestionAnswering": lambda n, ids: {"start_positions": 1 + n, "end_positions": 2 + n},
    }
    for task, labels in tasks.items():
        auto = getattr(transformers, f"AutoModelFor{task}")
        transformers.set_seed(0)
        model = auto.from_pretrained(folder, **trust)
        data = [dict(each) | labels(n, each["input_ids"]) for n, each in enumerate(encoded)]
        collate = transformers.DataCollatorForTokenClassification(tokenizer)
        with tempfile.TemporaryDirectory() as out:
            arguments = transformers.TrainingArguments(
                out, max_steps=25, learning_rate=1e-2, use_cpu=True, report_to="none"
            )
            arguments.disable_tqdm, arguments.save_strategy = True, "no"
            trainer = transformers.Trainer(
                model,
                arguments,
                data_collator=collate if task == "TokenClassification" else None,
                train_dataset=data,
                processing_class=tokenizer,
            )
            before = trainer.evaluate(data)["eval_loss"]
            trainer.train()
            assert trainer.evaluate(data)["eval_loss"] < before / 2, task
            trainer.save_model(out)
            inputs = tokenizer(expected["texts"][0], return_tensors="pt")
            assert_close(auto.from_pretrained(out, **trust)(**inputs)[0], model.eval()(**inputs)[0])


def run_onnx(folder, trust, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
    session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")
    for copies, length in (1, 24), (5, 31):
        texts = expected["texts"] * copies
        inputs = tokenizer(texts, padding="max_length", max_length=length, return_tensors="np")
        (states,) = session.run(["last_hidden_state"], dict(inputs))
        kept = inputs["attention_mask"][..., None]
        means = (states * kept).sum(1) / kept.sum(1)
        np.testing.assert_allclose(means, expected["means"] * copies, **CLOSE)


if __name__ == "__main__":
    done = {}
    for folder in sys.argv[1:]:
        expected = json.loads(Path(f"{folder}.json").read_text())
        uses = [fill_mask, embed, read_long_input, add_tokens, fine_tune]
        for use in [*uses, run_onnx] if expected["onnx"] else uses:
            use(folder, {"trust_remote_code": expected["remote_code"]}, expected)
            done.setdefault(Path(folder).name, []).append(use.__name__)
    print(json.dumps(done))
