"""Adapt a public model with `train --init` and with transformers' Trainer, in turn.

    python benchmarks/adapting.py google/bert_uncased_L-2_H-128_A-2 --data TEXT --steps 100

Both train on the same tokens, with the same batch size, rate, masking and threads. A speed is that
of the median step after the first. `budgetlm loss` scores both results. Each round has a seed.
"""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import numpy as np
import transformers
from lightning.pytorch import Callback

import budgetlm
from budgetlm.data.corpus import open_corpus
from budgetlm.runs import Run

LENGTH = 128


class StepTimer(Callback, transformers.TrainerCallback):
    """Notes when each step ends, in either trainer."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())

    def on_train_end(self, *_: Any, **__: Any) -> None:
        pass

    @property
    def step_s(self) -> float:
        return median(after - before for before, after in pairwise(self.ends))


def with_trainer(name: str, run: Run, out: Path) -> tuple[float, float]:
    """Repeat a run's training with Trainer. Return a step's seconds, and the loss afterwards."""
    recipe, result, corpus = run.recipe, run.result, open_corpus(run.config.data.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    indices = corpus.sequence_indices(np.arange(result.tokens // LENGTH), LENGTH, result.seed)
    marked = [
        {"input_ids": [tokenizer.cls_token_id, *ids, tokenizer.sep_token_id]}
        for ids in corpus.train.sequences(indices, LENGTH).tolist()
    ]
    arguments = transformers.TrainingArguments(
        out,
        max_steps=result.steps,
        per_device_train_batch_size=recipe.batch.size,
        learning_rate=recipe.optim.lr,
        warmup_steps=round(recipe.schedule.warmup * result.steps),
        bf16=result.precision == "bf16",
        use_cpu=result.device == "cpu",
        seed=result.seed,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForMaskedLM.from_pretrained(name),
        arguments,
        transformers.DataCollatorForLanguageModeling(tokenizer),
        train_dataset=marked,
        callbacks=[timer := StepTimer()],
    )
    trainer.train()
    trainer.save_model(str(out))
    tokenizer.save_pretrained(out)
    del trainer
    return timer.step_s, budgetlm.loss(out, corpus.folder).loss


def measure(options: argparse.Namespace, seed: int, out: Path) -> dict[str, float]:
    step_tokens = options.batch_size * LENGTH
    result = budgetlm.train(
        init=options.model,
        data=options.data,
        validation=options.validation,
        tokens=options.steps * step_tokens,
        overrides={"batch.size": options.batch_size},
        seed=seed,
        out=out / "run",
        compile=False,
        callbacks=(timer := StepTimer()),
        quiet=True,
    )
    their_s, their_loss = with_trainer(options.model, budgetlm.load_run(out / "run"), out / "hf")
    return {
        "loss before": result.parent_val_loss,
        "loss after": result.val_loss,
        "loss after Trainer": their_loss,
        "tokens/s": step_tokens / timer.step_s,
        "Trainer's tokens/s": step_tokens / their_s,
        "ratio": their_s / timer.step_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--validation")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options, found = parser.parse_args(), []
    for seed in range(options.rounds):
        with tempfile.TemporaryDirectory() as out:
            found.append(measure(options, seed, Path(out)))
        print(f"Seed {seed}:", ", ".join(f"{name} {x:.3f}" for name, x in found[-1].items()))
    for name in found[0] if len(found) > 1 else []:
        values = [each[name] for each in found]
        print(f"{name}: {fmean(values):.3f} ± {stdev(values):.3f}")


if __name__ == "__main__":
    main()
