"""Fine-tune one model on one GLUE task with budgetlm and with transformers' `Trainer`.

    python benchmarks/finetune.py --data DIR --task stsb --epochs 1 --lr 1e-4

Every arm gets the same rows, settings and precision, and the arms take turns, so that a change in
the machine's speed falls on all of them. The time covers loading the model, tokenising, training
and scoring. `trainer` pads each batch only to its longest row. `grouped` turns on its own grouping
by length, which goes from long rows to short. `shuffled` gives it budgetlm's order instead: grouped
batches, shuffled. Both score rows sorted by length.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch
import transformers
from transformers import Trainer

from budgetlm.evaluation.finetune.batches import grouped_by_length
from budgetlm.evaluation.models.loader import open_model
from budgetlm.evaluation.progress import EvalProgress
from budgetlm.evaluation.protocols import find_protocol
from budgetlm.evaluation.runners.finetune import FineTuningRunner
from budgetlm.evaluation.scores import score
from budgetlm.evaluation.tasks.data import load_task
from budgetlm.evaluation.tasks.suites import SUITES
from budgetlm.runtime.hardware import choose_hardware


class ShuffledGroups(torch.utils.data.Sampler):
    def __init__(self, rows, size, seed):
        self.lengths = np.array([len(row["input_ids"]) for row in rows])
        self.size, self.rng = size, np.random.default_rng(seed)

    def __len__(self):
        return len(self.lengths)

    def __iter__(self):
        batches = grouped_by_length(self.lengths, self.size, self.rng)
        # Trainer cuts the batches again, so the short one must come last.
        return iter(np.concatenate(sorted(batches, key=len, reverse=True)).tolist())


class ShuffledTrainer(Trainer):
    def _get_train_sampler(self, train_dataset=None):
        return ShuffledGroups(self.train_dataset, self.args.train_batch_size, self.args.seed)


def with_budgetlm(name, data, settings, hardware, seed, scratch):
    job = FineTuningRunner(open_model(name), data, settings, hardware, Path(scratch))
    return job.run_seed(seed, EvalProgress(1.0), []).splits["validation"].score


def with_trainer(name, data, settings, hardware, seed, scratch, arm="trainer"):
    transformers.set_seed(seed)
    task, scored = data.task, data.scored["validation"].examples
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=len(task.classes) or 1, dtype=torch.float32
    )

    def encode(examples):
        columns = map(list, zip(*(example.texts for example in examples), strict=True))
        rows = tokenizer(*columns, truncation=True, max_length=settings.max_length)
        return [
            {key: values[index] for key, values in rows.items()} | {"label": example.label}
            for index, example in enumerate(examples)
        ]

    arguments = transformers.TrainingArguments(
        scratch,
        seed=seed,
        num_train_epochs=settings.epochs,
        learning_rate=settings.lr,
        per_device_train_batch_size=settings.batch_size,
        per_device_eval_batch_size=64,
        lr_scheduler_type="cosine",
        warmup_steps=settings.warmup,
        adam_beta1=settings.beta1,
        adam_beta2=settings.beta2,
        adam_epsilon=settings.eps,
        weight_decay=settings.weight_decay,
        max_grad_norm=settings.clip or 0.0,
        optim="adamw_torch_fused",
        bf16=hardware.precision == "bf16",
        fp16=hardware.precision == "fp16",
        use_cpu=not hardware.is_gpu,
        dataloader_pin_memory=hardware.is_gpu,
        train_sampling_strategy="group_by_length" if arm == "grouped" else "random",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    train = encode(data.training_split(settings).train)
    kind = ShuffledTrainer if arm == "shuffled" else Trainer
    trainer = kind(model, arguments, train_dataset=train, processing_class=tokenizer)
    trainer.train()
    # Scoring must keep the order that it is given, so that answers meet their labels.
    trainer.args.train_sampling_strategy = "sequential"
    rows = encode(scored)
    order = range(len(rows))
    if arm != "trainer":
        order = sorted(order, key=lambda index: len(rows[index]["input_ids"]))
    outputs = trainer.predict([rows[index] for index in order]).predictions
    answers = outputs.argmax(1) if task.classes else outputs.reshape(-1)
    return score(task, [scored[index] for index in order], answers.tolist()).score


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--task", default="stsb", choices=["cola", "mrpc", "rte", "sst2", "stsb"])
    parser.add_argument("--data", type=Path, help="a local copy of GLUE (default: the Hub's)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--lr", type=float, default=4e-5)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--max-train-rows", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--arms", default="budgetlm,trainer,grouped,shuffled")
    asked = parser.parse_args()

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hardware = choose_hardware(asked.device, asked.precision)
    changes = {"epochs": asked.epochs, "lr": asked.lr, "max_train_rows": asked.max_train_rows}
    settings = find_protocol("cramming").resolve(changes).settings
    data = load_task(SUITES["glue"], SUITES["glue"].select([asked.task])[0], asked.data)
    every = {
        "budgetlm": with_budgetlm,
        "trainer": with_trainer,
        "grouped": lambda *given: with_trainer(*given, arm="grouped"),
        "shuffled": lambda *given: with_trainer(*given, arm="shuffled"),
    }
    arms = {arm: {"scores": [], "seconds": []} for arm in asked.arms.split(",")}
    # Imports and any download are paid before the first arm is timed.
    open_model(model := asked.model)
    if not Path(model).is_dir():
        model = str(Path(transformers.utils.cached_file(model, "config.json")).parent)
    for seed in asked.seeds:
        names = list(arms)
        for arm in names[seed % len(names) :] + names[: seed % len(names)]:
            with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
                started = time.perf_counter()
                found = every[arm](model, data, settings, hardware, seed, scratch)
                seconds = time.perf_counter() - started
            arms[arm]["scores"].append(round(found, 2))
            arms[arm]["seconds"].append(round(seconds, 2))
            print(f"seed {seed}, {arm}: {found:.2f} in {seconds:.1f} s", file=sys.stderr)

    base = fmean(next(iter(arms.values()))["seconds"])
    for arm in arms.values():
        arm["mean"] = round(fmean(arm["scores"]), 2)
        arm["sd"] = round(stdev(arm["scores"]), 2) if len(asked.seeds) > 1 else None
        arm["time_ratio"] = round(fmean(arm["seconds"]) / base, 2)
    machine = {"device": hardware.name, "threads": torch.get_num_threads()}
    print(json.dumps({**machine, "precision": hardware.precision, "arms": arms}, indent=2))


if __name__ == "__main__":
    main()
