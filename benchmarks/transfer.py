"""Fine-tune a transformers model on tasks outside the suite `small`, with none of budgetlm's code.

    python benchmarks/transfer.py MODEL --data DIR

`DIR` holds `glue/` and `conll2000/` and `wnut17/` as parquet. Each line gives a task, a rate and
the score of each seed. Nothing is tuned: every model gets the same rates.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import load_dataset
from sklearn.metrics import accuracy_score, f1_score
from torch.utils.data import DataLoader

TASKS = {
    "glue/mrpc": (["sentence1", "sentence2"], "label", "validation"),
    "glue/qqp": (["question1", "question2"], "label", "validation"),
    "glue/mnli": (["premise", "hypothesis"], "label", "validation_matched"),
    "conll2000": (["tokens"], "chunk_tags", "test"),
    "wnut17": (["tokens"], "ner_tags", "validation"),
}
"""The text columns, the label column and the scored split."""
RATES, ROWS, EPOCHS, BATCH, IGNORED = (1e-4, 5e-4), 3000, 2, 32, -100
Example = dict[str, Any]


def examples(data: Path, task: str, split: str, tokenizer: Any) -> list[Example]:
    columns, label, _ = TASKS[task]
    files = [str(path) for path in (data / task).glob(f"{split}-*.parquet")]
    rows = load_dataset("parquet", data_files=files, split="train").shuffle(seed=0)
    tagging, encoded = label != "label", []
    for row in rows.take(min(ROWS, len(rows))):
        texts = [row[column] for column in columns]
        inputs = tokenizer(*texts, is_split_into_words=tagging, truncation=True, max_length=128)
        labels = row[label]
        if tagging:  # a word's tag goes on its first token
            words = inputs.word_ids()
            starts = zip(words, [None, *words], strict=False)
            labels = [IGNORED if word in (None, last) else labels[word] for word, last in starts]
        encoded.append({**inputs, "labels": labels})
    return encoded


def score(name: str, task: str, data: Path, rate: float, seed: int) -> float:
    """Accuracy, or for entities the F1 over words with any tag but O."""
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=True)
    train, scored = (examples(data, task, split, tokenizer) for split in ("train", TASKS[task][2]))
    auto: Any = transformers.AutoModelForSequenceClassification
    collate: Any = transformers.DataCollatorWithPadding(tokenizer)
    if TASKS[task][1] != "label":
        auto = transformers.AutoModelForTokenClassification
        collate = transformers.DataCollatorForTokenClassification(tokenizer)
    classes = 1 + int(collate(train + scored)["labels"].max())
    model = auto.from_pretrained(name, num_labels=classes, trust_remote_code=True).train()
    batches = DataLoader(train, BATCH, shuffle=True, collate_fn=collate)
    optimizer, steps = (
        torch.optim.AdamW(model.parameters(), rate, fused=True),
        EPOCHS * len(batches),
    )
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(EPOCHS):
        for batch in batches:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    gold, guessed = [], []
    with torch.no_grad():
        for start in range(0, len(scored), BATCH):
            batch = collate(scored[start : start + BATCH])
            kept = batch["labels"] != IGNORED
            gold += batch["labels"][kept].tolist()
            guessed += model(**batch).logits.argmax(-1)[kept].tolist()
    if task == "wnut17":
        return 100 * f1_score(gold, guessed, labels=range(1, classes), average="micro")
    return 100 * accuracy_score(gold, guessed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an export's folder or a Hub model; its remote code is run")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    for task in TASKS:
        for rate in RATES:
            found = [
                score(options.model, task, options.data, rate, s) for s in range(options.seeds)
            ]
            scores = [round(each, 1) for each in found]
            print(json.dumps({"task": task, "rate": rate, "scores": scores}), flush=True)


if __name__ == "__main__":
    main()
