import json
import shutil
import statistics
import zipfile
from dataclasses import replace

import pytest
import torch
import transformers

import budgetlm
from budgetlm import UserError, leaderboard
from budgetlm.evaluation.kinds.classes import ClassesAdapter
from budgetlm.evaluation.results import read_evaluations, recompute
from budgetlm.evaluation.runners import finetune
from budgetlm.evaluation.table import as_table
from budgetlm.evaluation.tasks.suites import SUITES, Split
from evaluation import toy
from evaluation.toy import FAST, ONE_PASS
from tiny import TINY
from tiny_training import as_if_killed


@pytest.fixture
def tuned(monkeypatch):
    """The seed of each fine-tuning that is run."""
    seeds, original = [], finetune.fine_tune

    def counting(*args, **options):
        seeds.append(options["seed"])
        original(*args, **options)

    monkeypatch.setattr(finetune, "fine_tune", counting)
    return seeds


@pytest.mark.slow
@pytest.mark.learns
def test_glue_averages_nine_numbers_and_writes_the_test_archive(run, glue, tmp_path):
    options = toy.THOROUGH | {"protocol": "cramming", "pooling": "mean", "standardise": True}
    result = budgetlm.evaluate(run, data=glue, archive=tmp_path / "test.zip", **options)
    metrics = {name: task.metric for name, task in result.tasks.items()}
    assert metrics == {
        "cola": "matthews",
        "mrpc": "f1",
        "qqp": "f1",
        "stsb": "pearson",
    } | dict.fromkeys(("sst2", "mnli", "mnli_mismatched", "qnli", "rte", "wnli"), "accuracy")
    scores = {name: task.score for name, task in result.tasks.items() if name != "wnli"}
    assert min(scores.values()) > 75
    assert result.average == pytest.approx(statistics.fmean(scores.values()))
    assert (result.tasks["sst2"].majority, result.complete) == (50, False)
    assert result.protocol.overridden == ["seeds", "epochs", "lr", "pooling", "standardise"]
    assert read_evaluations(run) == [result.stored()] == [recompute(result.stored())]
    assert str(tmp_path) not in result.file.read_text()

    with zipfile.ZipFile(result.archive) as archive:
        files = {name: archive.read(name).decode().splitlines() for name in archive.namelist()}
    stems = "AX CoLA MNLI-m MNLI-mm MRPC QNLI QQP RTE SST-2 STS-B WNLI"
    assert sorted(files) == [f"{stem}.tsv" for stem in stems.split()]
    assert files["SST-2.tsv"][:3] == ["index\tprediction", "0\t0", "1\t1"]
    assert files["AX.tsv"][1:4] == ["0\tentailment", "1\tneutral", "2\tcontradiction"]
    assert files["RTE.tsv"][2] == "1\tnot_entailment"
    assert all(0 <= float(line.split("\t")[1]) <= 5 for line in files["STS-B.tsv"][1:])


@pytest.mark.slow
def test_only_the_whole_suite_on_all_its_rows_is_complete(bert, glue, monkeypatch):
    tasks = SUITES["glue"].select(["cola", "rte"])
    small = [replace(task, train_rows=96, scored=(Split("validation", 24),)) for task in tasks]
    monkeypatch.setitem(SUITES, "glue", replace(SUITES["glue"], tasks=tuple(small)))

    def is_complete(tasks, **options):
        return budgetlm.evaluate(bert, data=glue, tasks=tasks, **ONE_PASS | options).complete

    assert is_complete("cola,rte")
    assert not is_complete("cola")
    assert not is_complete("cola,rte", max_train_rows=95)


@pytest.mark.slow
@pytest.mark.learns
def test_every_superglue_task_is_learnt(bert, tmp_path):
    for task in SUITES["superglue"].tasks:
        for split, count, seed in (("train", 256, 0), ("validation", 24, 1)):
            rows = toy.superglue_rows(task.name, count, seed)
            toy.write_split(tmp_path / "sg" / (task.config or task.name), split, rows)
    result = budgetlm.evaluate(bert, suite="super_glue", data=tmp_path / "sg", **FAST)
    assert len(result.tasks) == 8
    assert {name: t.score for name, t in result.tasks.items() if t.score < 90} == {}


@pytest.mark.slow
@pytest.mark.learns
def test_squad_is_learnt_through_windows(bert, tmp_path):
    toy.write_split(tmp_path / "squad", "train", toy.squad_rows(64))
    toy.write_split(tmp_path / "squad", "validation", toy.squad_rows(20, 1))
    result = budgetlm.evaluate(bert, suite="squad", data=tmp_path, max_length=10, **FAST)
    assert result.tasks["squad"].metrics == {"answer_f1": 100, "exact_match": 100}


@pytest.mark.slow
@pytest.mark.learns
def test_cogs_reports_generalisation_by_category(run, tmp_path):
    def row(noun, verb, category):
        target = f"* {noun} ( x _ 1 ) ; {verb} . agent ( x _ 2 , x _ 1 )"
        return {"source": f"The {noun} {verb} .", "target": target, "category": category}

    known = [row(noun, "is", "in_distribution") for noun in toy.THINGS]
    toy.write_split(tmp_path / "cogs", "train", known * 20)
    toy.write_split(tmp_path / "cogs", "test", known)
    toy.write_split(tmp_path / "cogs", "gen", [row("sky", "is", "old"), row("sky", "near", "new")])
    result = budgetlm.evaluate(run, suite="cogs", data=tmp_path / "cogs", **FAST | {"epochs": 5})
    assert result.tasks["cogs"].score == 100
    assert result.tasks["cogs_gen"].categories == {"new": 0, "old": 100}
    assert result.average == 50


def test_every_task_gets_a_seed_before_any_gets_the_next(run, glue, tuned):
    budgetlm.evaluate(
        run, **ONE_PASS | {"data": glue, "tasks": "cola,rte", "seeds": 2, "batch_size": 96}
    )
    assert tuned == [0, 0, 1, 1]


@pytest.mark.slow
def test_finished_seeds_are_reused_only_for_the_same_model_settings_and_data(run, glue, tuned):
    def count(**changes):
        tuned.clear()
        budgetlm.evaluate(run, **ONE_PASS | {"data": glue, "tasks": "rte"} | changes)
        return len(tuned)

    assert [count(), count(), count(seeds=2), count(lr=1e-4), count(untrained=True)] == [
        1,
        0,
        1,
        1,
        1,
    ]
    other = shutil.copytree(glue, run.parent / "other")
    assert count(data=other) == 0
    toy.write_split(other / "rte", "train", toy.glue_rows("rte", 96, 2, seed=9))
    assert count(data=other) == 1
    for path in (run / "evaluations" / "finished").iterdir():
        path.write_text("{")
    assert count() == 1
    assert {evaluation.model.kind for evaluation in read_evaluations(run)} == {"run"}


def test_a_failed_task_loses_no_other_and_leaves_no_average(bert, glue, tmp_path, monkeypatch):
    data = shutil.copytree(glue, tmp_path / "glue", ignore=shutil.ignore_patterns("rte"))

    def out_of_memory(*args):
        raise torch.OutOfMemoryError("no room\nmore detail")

    monkeypatch.setattr(ClassesAdapter, "loss", out_of_memory)
    result = budgetlm.evaluate(bert, data=data, tasks="cola,stsb,rte", **ONE_PASS)
    assert (list(result.tasks), result.average) == (["stsb"], None)
    assert result.failed["cola"] == "OutOfMemoryError: no room"
    assert "holds no rte" in result.failed["rte"]


def test_a_diverged_model_is_flagged_and_scores_zero(bert, glue):
    result = budgetlm.evaluate(bert, data=glue, tasks="cola,stsb", **ONE_PASS | {"lr": 1e30})
    assert [(task.score, task.collapsed) for task in result.tasks.values()] == [(0, True)] * 2
    assert "collapsed in 1 of 1" in as_table(result)
    assert "NaN" not in result.file.read_text()


def test_a_recipe_can_be_the_floor(glue, tiny_run):
    options = {"overrides": TINY, "tokenizer": tiny_run, "tasks": "sst2", "untrained": True}
    result = budgetlm.evaluate("bert", data=glue, **ONE_PASS, **options)
    assert (result.model.kind, result.model.name, result.model.max_length) == (
        "untrained",
        "bert",
        32,
    )
    assert result.tasks["sst2"].trained_rows == 96


@pytest.mark.slow
@pytest.mark.learns
def test_mixed_precision_learns_too(bert, glue):
    options = toy.THOROUGH | {"precision": "bf16"}
    result = budgetlm.evaluate(bert, data=glue, tasks="stsb", **options)
    assert result.precision == "bf16"
    assert result.average > 90


def test_zero_epochs_scores_a_model_as_it_is_and_matches_its_labels_by_name(glue, tmp_path):
    names = ["CONTRADICTION", "ENTAILMENT", "NEUTRAL"]
    auto = "AutoModelForSequenceClassification"
    options = {"id2label": dict(enumerate(names)), "initializer_range": 0.5}
    folder = toy.save_model(tmp_path / "nli", auto=auto, **options)
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    rows = toy.glue_rows("mnli", 24, 3, seed=1)
    said = pipeline([{"text": row["premise"], "text_pair": row["hypothesis"]} for row in rows])
    classes = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    agreed = [row | {"label": classes.index(s["label"])} for row, s in zip(rows, said, strict=True)]
    assert len({row["label"] for row in agreed}) > 1
    for split in ("validation_matched", "validation_mismatched"):
        toy.write_split(tmp_path / "mnli", split, agreed)
    result = budgetlm.evaluate(folder, data=tmp_path, tasks="mnli", epochs=0)
    assert (result.tasks["mnli"].scores, result.tasks["mnli"].trained_rows) == ([100], 0)
    with pytest.raises(UserError, match="has 3 outputs and sst2 needs 2"):
        budgetlm.evaluate(folder, data=glue, tasks="sst2", epochs=0)


@pytest.mark.parametrize(
    ("auto", "suite", "task"),
    [
        ("AutoModelForQuestionAnswering", "squad", "squad"),
        ("AutoModelForMultipleChoice", "superglue", "copa"),
    ],
)
def test_zero_epochs_with_other_heads(auto, suite, task, tmp_path):
    rows = toy.squad_rows(8) if task == "squad" else toy.superglue_rows(task, 8, 0)
    toy.write_split(tmp_path / "data" / {"squad": "plain_text"}.get(task, task), "validation", rows)
    folder = toy.save_model(tmp_path / "model", auto=auto)
    result = budgetlm.evaluate(folder, data=tmp_path / "data", suite=suite, tasks=task, epochs=0)
    assert (result.failed, result.tasks[task].scored_rows) == ({}, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "sst"}, "Did you mean sst2"),
        ({"tasks": "boolq"}, "Add --suite superglue"),
        ({"tasks": ","}, "names no task"),
        ({"suite": "glu"}, "Did you mean glue"),
        ({"protocol": "quik"}, "Did you mean quick"),
        ({"seeds": 0}, "seeds should be greater than 0, not 0"),
        ({"seeds": 10**9}, "at most 1,000"),
        ({"lr": float("nan")}, "lr should be a finite"),
        ({"epoch": 1}, "Did you mean epochs"),
        ({"cuda_graphs": True, "device": "cpu"}, "needs an NVIDIA GPU"),
        ({"compile": True}, "--compile (applies to|needs)"),
        ({"checkpoint_seconds": float("nan")}, "more than 0"),
        ({"max_length": 2}, "at least 8"),
        ({"data": "nowhere"}, "does not exist"),
        ({"data": "."}, "holds no cola/validation"),
        ({"epochs": 0}, "name the task"),
        ({"epochs": 0, "tasks": "sst2"}, "is not fine-tuned"),
        ({"board": "b"}, "--board goes with --submit"),
        ({"submit": True}, "takes a trained run"),
        ({"save": "model"}, "--save does not apply"),
        ({"archive": "answers.tsv"}, "must name a .zip"),
        ({"archive": "a.zip", "suite": "squad"}, "only to glue"),
        ({"overrides": ["model.depth=2"]}, "apply to a recipe"),
        ({"model": "default"}, "add --untrained"),
        ({"model": "./nowhere"}, "There is no folder"),
        ({"model": "."}, "neither a run nor"),
    ],
)
def test_mistakes_are_named_before_any_training(bert, glue, tuned, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        budgetlm.evaluate(**{"model": bert, "data": glue} | options)
    assert (tuned, list(tmp_path.iterdir())) == ([], [])


def test_models_that_would_score_nonsense_are_refused(bert, run, glue, tmp_path):
    def refused(folder, message, **options):
        with pytest.raises(UserError, match=message):
            budgetlm.evaluate(folder, data=glue, tasks="rte", **options)

    refused(run, "no head for a task", epochs=0)
    refused(toy.save_model(tmp_path / "causal", is_decoder=True), "not a bidirectional encoder")
    mute = shutil.copytree(bert, tmp_path / "mute", ignore=shutil.ignore_patterns("tokenizer*"))
    refused(mute, "no usable tokenizer")
    config = shutil.copytree(bert, tmp_path / "deeper") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    refused(config.parent, "no weights for encoder.layer.2")
    as_if_killed(run)
    shutil.rmtree(run / "checkpoints")
    refused(run, "has not finished")


def test_scores_from_before_the_end_never_pass_for_the_runs(run, glue, tmp_path):
    result = shutil.copy(run / "result.json", tmp_path / "result.json")
    as_if_killed(run)
    early = budgetlm.evaluate(run, data=glue, tasks="rte", seeds=1, epochs=1)
    assert early.model.unfinished.steps == json.loads(result.read_text())["steps"]
    result.rename(run / "result.json")
    assert read_evaluations(run) == []
    assert read_evaluations(run, early.model.unfinished) == [early.stored()]
    with pytest.raises(leaderboard.Rejected, match="of another model"):
        leaderboard.add(run, tmp_path / "board", early)
