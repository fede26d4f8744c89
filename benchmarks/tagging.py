"""Score a model as a tagger, and optionally check that against transformers' Trainer.

    python benchmarks/tagging.py MODEL --train FILE --test FILE [--epochs 5] [--trainer]

The files are parquet tables in the layout of WNUT-17, with `tokens` and `ner_tags`. Without
`--trainer` they may be any that `budgetlm eval` reads.
"""

import argparse
import tempfile
from statistics import fmean, stdev
from typing import Any

import transformers
from datasets import load_dataset
from seqeval.metrics import f1_score

import budgetlm
from budgetlm.evaluation.results import Settings

IGNORED = -100


def with_trainer(options: argparse.Namespace, settings: Settings, seed: int) -> float:
    """Follow transformers' guide: split words, a label on each one's first token, and seqeval."""
    data = load_dataset("parquet", data_files={"train": options.train, "test": options.test})
    names = data["train"].features["ner_tags"].feature.names
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        found = tokenizer(row["tokens"], is_split_into_words=True)
        words = found.word_ids()
        labels = [
            IGNORED if word in (None, before) else row["ner_tags"][word]
            for word, before in zip(words, [None, *words], strict=False)
        ]
        return dict(found) | {"labels": labels}

    data = data.map(encode, remove_columns=data["train"].column_names)
    transformers.set_seed(seed)
    auto = transformers.AutoModelForTokenClassification
    with tempfile.TemporaryDirectory() as out:
        arguments = transformers.TrainingArguments(
            out,
            num_train_epochs=settings.epochs,
            learning_rate=settings.lr,
            per_device_train_batch_size=settings.batch_size,
            per_device_eval_batch_size=64,
            warmup_steps=settings.warmup,
            adam_beta2=settings.beta2,
            adam_epsilon=settings.eps,
            seed=seed,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            auto.from_pretrained(options.model, num_labels=len(names)),
            arguments,
            transformers.DataCollatorForTokenClassification(tokenizer),
            data["train"],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        logits, labels, _ = trainer.predict(data["test"])
    right, found = (
        [[names[n] for n in row[kept]] for row, kept in zip(each, labels != IGNORED, strict=True)]
        for each in (labels, logits.argmax(-1))
    )
    return 100 * float(f1_score(right, found))


def report(name: str, scores: list[float]) -> None:
    each = ", ".join(f"{score:.1f}" for score in scores)
    print(f"{name}: mean {fmean(scores):.1f}, sd {stdev(scores):.1f} ({each})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--train", required=True)
    parser.add_argument("--test", required=True)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--batching", choices=["grouped", "random"], help="Trainer's is random")
    parser.add_argument("--trainer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        given = {"data": options.train, "validation": options.test, "epochs": options.epochs}
        given |= {"seeds": options.seeds, "batching": options.batching}
        done = budgetlm.evaluate(options.model, out=out, **given)
    [task], settings = done.tasks.values(), done.protocol.settings
    print(f"Protocol {done.protocol.name}; each word's commonest tag gives {task.majority:.1f}")
    report(f"budgetlm, {task.metric}", task.scores)
    if options.trainer:
        report("Trainer", [with_trainer(options, settings, seed) for seed in range(settings.seeds)])


if __name__ == "__main__":
    main()
