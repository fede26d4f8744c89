"""Train an export for search with sentence-transformers, for a fixed time, and score it.

    python examples/search.py MODEL PAIRS --out FOLDER --minutes 5 [--unlabelled]

PAIRS is a CSV, JSONL or parquet file with the columns `query` and `document`. A fifth of the
documents, with their queries, are held out. Each of those queries is searched among them.
"""

import argparse
import random
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, load_dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import PrinterCallback, TrainerCallback

Pair = tuple[str, str]
MOST_HELD_OUT = 1000
CROPS = 8


class StopAfter(TrainerCallback):
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop = time.monotonic() >= self.end


def split(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Hold documents out whole, so that none is both trained on and searched."""
    documents = sorted({document for _, document in pairs}, key=lambda d: zlib.crc32(d.encode()))
    held_out = set(documents[: min(MOST_HELD_OUT, len(documents) // 5)])
    return [p for p in pairs if p[1] not in held_out], [p for p in pairs if p[1] in held_out]


def crops(documents: list[str], rng: random.Random) -> list[Pair]:
    """Pair two random spans of each document, as Contriever does (arXiv:2112.09118)."""

    def crop(words: list[str], share: float) -> str:
        size = max(1, round(share * len(words)))
        start = rng.randint(0, max(0, len(words) - size))
        return " ".join(words[start : start + size])

    texts = [document.split()[:100] for document in documents]
    return [(crop(words, rng.uniform(0.1, 0.4)), crop(words, 0.7)) for words in texts * CROPS]


def mean_reciprocal_rank(similarity: np.ndarray, right: list[int]) -> float:
    """A tie counts against the right document."""
    own = similarity[np.arange(len(right)), right][:, None]
    return float(np.mean(1 / (similarity >= own).sum(1)))


def train(model: SentenceTransformer, pairs: list[Pair], options: argparse.Namespace) -> None:
    settings = SentenceTransformerTrainingArguments(
        options.out,
        max_steps=10**9,  # the clock ends the training
        per_device_train_batch_size=options.batch_size,
        batch_sampler="no_duplicates",
        learning_rate=options.lr,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=20,
        seed=options.seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    data = Dataset.from_list([{"query": query, "document": text} for query, text in pairs])
    loss = MultipleNegativesRankingLoss(model)
    trainer = SentenceTransformerTrainer(model, settings, data, loss=loss)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(StopAfter(60 * options.minutes))
    trainer.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="A folder that `budgetlm export` wrote.")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--out", required=True, help="A new folder for the trained model.")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--unlabelled", action="store_true", help="Train on no query.")
    parser.add_argument("--lr", type=float, default=1e-3, help="For a wide model, try 5e-5.")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if Path(options.out).exists():
        parser.error(f"{options.out} exists. Give --out a new folder.")

    kind = options.pairs.suffix.lower().lstrip(".").replace("jsonl", "json")
    rows = load_dataset(kind, data_files=str(options.pairs), split="train")
    if not {"query", "document"} <= {*rows.column_names}:
        parser.error(f"{options.pairs} needs the columns query and document.")
    filled = [row for row in rows if row["query"] and row["document"]]
    pairs, held_out = split([(str(row["query"]), str(row["document"])) for row in filled])
    if len(held_out) < 2:
        parser.error(f"{options.pairs} needs at least 10 different documents.")
    queries, documents = [query for query, _ in held_out], sorted({text for _, text in held_out})
    right = [documents.index(text) for _, text in held_out]

    tfidf = TfidfVectorizer(sublinear_tf=True, token_pattern=r"[^\W_]+").fit(documents)
    scores = {"TF-IDF": (tfidf.transform(queries) @ tfidf.transform(documents).T).toarray()}
    model = SentenceTransformer(options.model, trust_remote_code=True)

    def similarity() -> np.ndarray:
        return model.similarity(model.encode(queries), model.encode(documents)).numpy()

    scores["Before"] = similarity()
    if options.unlabelled:
        pairs = crops(sorted({text for _, text in pairs}), random.Random(options.seed))
    train(model, pairs, options)
    model.save(options.out)
    scores["After"] = similarity()
    print(f"Mean reciprocal rank of {len(queries):,} queries among {len(documents):,} documents")
    for name, found in scores.items():
        print(f"{name:8}{mean_reciprocal_rank(found, right):.3f}")


if __name__ == "__main__":
    main()
