import contextlib
import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest

import budgetlm
from budgetlm import UserError
from budgetlm.data import shards
from budgetlm.data.corpus import open_corpus
from budgetlm.studies import api, worker
from budgetlm.studies.outcomes import update_trial
from budgetlm.studies.tuning_corpus import write_tuning_corpus
from made_up_study import RESULT
from tiny import write_text_files

TWO = '[grid]\n"objective.rate" = [0.1, 0.3]\n[tuning]\nstart = 0.01\n'
BEST = {"objective.rate=0.1": 0.01, "objective.rate=0.3": 0.16}
SHAPE = {"depth": 1, "width": 8, "ffn_width": 8, "heads": 1, "head_dim": 8}


@pytest.fixture
def faults(started, monkeypatch):
    """Runs follow a formula. A run raises the fault that is stored under its place in the order."""
    faults = {}

    def train(folder, plan, trial):
        if fault := faults.pop(len(started), None):
            raise fault
        away = abs(math.log2(plan.table_of(trial)["optim"]["lr"] / BEST[trial.member]))
        loss = 3 + away + BEST[trial.member] + 1e-3 * (trial.seed % 7)
        result = RESULT.model_copy(update={"val_loss": loss, "unigram_loss": 99.0})
        update_trial(folder, trial, result=result, shape=SHAPE)

    monkeypatch.setattr(worker, "_train", train)
    return faults


def test_recipes_get_equal_trials_and_more_trials_move_a_best_off_the_edge(
    study, started, faults, command, tmp_path, monkeypatch
):
    flags = "--out", tmp_path / "out", "--device", "cpu"
    assert "12 runs" in command("sweep", study(TWO + "trials = 4", seeds=2), *flags, "--dry-run")[2]
    found = json.loads(command("sweep", study(TWO + "trials = 4", seeds=2), *flags, "--json")[1])
    assert [(len(t["trials"]), t["edge"]) for t in found["tuning"]] == [(4, None), (4, "highest")]
    assert [(row["tuned"], row["seeds"]) for row in found["rows"]] == [(0.01, 2), (0.04, 2)]
    assert [row["mean"] for row in found["rows"]] == pytest.approx([3.0105, 5.1605])
    assert found["runs"] == len(started) == 12 and "0.04, is the highest" in found["cautions"][0]

    started.clear()
    assert "optim.lr" in command("sweep", study(TWO + "trials = 7", seeds=2), *flags)[1]
    reported = [(trial.member, trial.setting[1]) for _, trial in started if not trial.tunes]
    assert len(started) == 8 and reported == [("objective.rate=0.3", 0.16)] * 2
    assert not budgetlm.summarise(tmp_path / "out").cautions
    for changed in "trials = 6", "trials = 7\nfactor = 3":
        assert "other tuning" in command("sweep", study(TWO + changed, seeds=2), *flags)[2]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), UserError("No room.")], ids=repr)
def test_a_search_that_was_stopped_ends_as_an_unbroken_one(study, started, faults, tmp_path, fault):
    path, options = study(TWO + "trials = 5"), {"device": "cpu", "quiet": True}
    unbroken = budgetlm.sweep(path, tmp_path / "unbroken", **options)
    started.clear()
    faults[7] = fault
    with contextlib.suppress(KeyboardInterrupt):
        budgetlm.sweep(path, tmp_path / "out", **options)
    so_far = budgetlm.summarise(tmp_path / "out")
    assert len(so_far.rows) == len(so_far.failed) == isinstance(fault, UserError)
    assert so_far.runs == 12 and so_far.cautions[0].startswith("Unfinished")
    assert "Tuning optim.lr" in budgetlm.report(tmp_path / "out").read_text()
    found = budgetlm.sweep(path, tmp_path / "out", **options)
    assert (found.rows, found.tuning, len(started)) == (unbroken.rows, unbroken.tuning, 13)


def test_tuning_on_a_score_takes_the_highest(study, started, faults, tmp_path, monkeypatch):
    def evaluate(run, suite, **options):
        average = 60.0 if "0-005" in str(run) else 50.0
        return SimpleNamespace(failed={}, tasks={}, suite=suite, average=average)

    monkeypatch.setattr(worker, "evaluate", evaluate)
    monkeypatch.setattr(api, "check_tasks", lambda *options: None)
    path = study(TWO + "trials = 3\n[tuning.evaluation]")
    found = budgetlm.sweep(path, tmp_path / "out", device="cpu", quiet=True)
    assert {(t.measure, t.best, t.edge) for t in found.tuning} == {
        ("small-tuning", 0.005, "lowest")
    }
    assert found.measures == ["val_loss"]


def test_the_forecast_counts_every_evaluation_and_follows_its_options(study, command, tmp_path):
    def forecast(options):
        path = study(f'[tuning.evaluation]\n[evaluation]\nsuite = "small"\n{options}', seeds=2)
        said = command("sweep", path, "--out", tmp_path / "out", "--device", "cpu", "--dry-run")[2]
        number, unit = re.search(
            r"Evaluating 8 runs adds very roughly ([\d.]+) (\w+)", said
        ).groups()
        return float(number) * {"s": 1, "min": 60, "h": 3600}[unit]

    assert forecast('tasks = "stsb"') < forecast("") < forecast("epochs = 20")


@pytest.mark.slow
def test_real_runs_tune_on_other_seeds_and_text(study, started, tiny_corpus, tmp_path):
    out, path = tmp_path / "out", study("[tuning]\ntrials = 3\nstart = 1e-4\nfactor = 10")
    found = budgetlm.sweep(path, out, device="cpu", quiet=True)
    *tuned, reported = (budgetlm.load_run(trial.run(out)) for _, trial in started)
    best = min(tuned, key=lambda run: run.result.val_loss)
    assert reported.recipe == best.recipe and found.rows[0].tuned == best.recipe.optim.lr == 1e-3
    assert found.rows[0].mean == reported.result.val_loss
    whole, cut = (
        open_corpus(folder).fingerprint for folder in (tiny_corpus, out / "tuning-corpus")
    )
    assert (reported.result.seed, reported.result.data_fingerprint) == (0, whole) and cut != whole
    assert {(run.result.seed, run.result.data_fingerprint) for run in tuned} == {(10**6, cut)}


def test_the_tuning_corpus_splits_the_training_text_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TOKENS", 300)
    text = write_text_files(tmp_path / "text", documents=20)
    budgetlm.prepare(text, tmp_path / "whole", vocab_size=400, sort_rows=16)
    whole = open_corpus(tmp_path / "whole")
    for _ in range(2):  # The second replaces the first, and must not write through its links.
        write_tuning_corpus(whole, tmp_path / "cut")
    cut, whole = open_corpus(tmp_path / "cut"), open_corpus(tmp_path / "whole")
    train, held = (split.span(0, len(split)) for split in (cut.train, cut.validation))
    assert np.array_equal(np.concatenate([train, held]), whole.train.span(0, len(whole.train)))
    assert len(held) == len(whole.train) // 20 > 300
    assert np.array_equal(cut.counts, np.bincount(train, minlength=cut.vocab_size))
    every = np.arange(len(train) // 16)
    assert np.array_equal(np.sort(cut.sequence_indices(every, 16, seed=0)), every)
