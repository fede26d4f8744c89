import json
import random
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetlm
from budgetlm import UserError
from budgetlm.data.tokenizer import BPE_1, BPE_2, train_tokenizer
from budgetlm.evaluation.kinds import KINDS
from budgetlm.evaluation.kinds.word_probe import word_items
from budgetlm.evaluation.models.loader import open_model
from budgetlm.evaluation.protocols import find_protocol
from budgetlm.evaluation.results import read_evaluations
from budgetlm.evaluation.runners import finetune
from budgetlm.evaluation.tasks.data import load_task
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.holdout import hold_out
from budgetlm.evaluation.tasks.suites import SUITES
from evaluation import toy
from tiny_training import train

SMALL, TUNING = SUITES["small"], SUITES["small-tuning"]


def load(name, data, suite=SMALL):
    return load_task(suite, suite.select([name])[0], data)


@pytest.fixture
def rates(monkeypatch):
    """The seed and rate of each fine-tuning that is run."""
    found, original = [], finetune.fine_tune

    def noting(*args, **options):
        found.append((options["seed"], options["settings"].lr))
        original(*args, **options)

    monkeypatch.setattr(finetune, "fine_tune", noting)
    return found


@pytest.mark.slow
@pytest.mark.learns
def test_the_command_scores_six_tasks_beside_their_baselines(run, small, command):
    code, out, _ = command("eval", run, "--suite", "small", "--data", small, "--json")
    result = json.loads(out)
    tasks = result["tasks"]
    assert (code, list(tasks)) == (0, ["stsb", "qnli", "sst2", "upos", "deprel", "blimp"])
    assert result["average"] == pytest.approx(np.mean([task["score"] for task in tasks.values()]))
    assert [name for name, task in tasks.items() if task["tfidf"]] == ["stsb", "qnli", "sst2"]
    assert (tasks["sst2"]["tfidf"], tasks["sst2"]["majority"]) == (100, 50)
    assert min(tasks["upos"]["score"], tasks["deprel"]["score"]) > 95
    assert 20 < tasks["upos"]["majority"] < 40
    assert tasks["blimp"]["score"] > 85
    assert tasks["blimp"]["scored_rows"] == 16
    assert read_evaluations(run)[0].tasks["upos"].method == "linear probe"
    _, table, progress = command("eval", run, "--suite", "small", "--data", small)
    assert "tf-idf" in table and "pseudo-log-likelihood" in table
    assert progress.count("kept from before") == 6


@pytest.mark.slow
def test_the_rate_is_chosen_once_on_held_out_rows_unless_it_is_given(bert, small, rates):
    options = {"suite": "small", "data": small, "tasks": "stsb", "seeds": 2}
    task = budgetlm.evaluate(bert, **options).tasks["stsb"]
    tried = find_protocol("small").settings.rates(32)
    assert rates == [*((0, lr) for lr in tried), (1, task.lr)]
    assert task.lr == max(task.rate_trials, key=lambda trial: trial.score).lr
    assert task.trained_rows == 72
    rates.clear()
    fixed = budgetlm.evaluate(bert, lr=1e-3, **options)
    assert (rates, fixed.tasks["stsb"].lr) == ([(0, 1e-3), (1, 1e-3)], None)
    assert "lr" in fixed.protocol.overridden


@pytest.mark.slow
def test_the_validation_rows_play_no_part_in_choosing_the_rate(bert, small, tmp_path):
    other = shutil.copytree(small, tmp_path / "other")
    flipped = [row | {"label": 5 - row["label"]} for row in toy.glue_rows("stsb", 24, 0, 1)]
    toy.write_split(other / "glue" / "stsb", "validation", flipped)
    first, second = (
        budgetlm.evaluate(bert, suite="small", data=data, tasks="stsb").tasks["stsb"]
        for data in (small, other)
    )
    assert first.rate_trials == second.rate_trials
    assert first.score == pytest.approx(-second.score)


@pytest.mark.slow
def test_the_tuning_suite_never_reads_the_validation_rows(run, small, tmp_path):
    unseen = shutil.ignore_patterns("validation*", "*-dev.conllu")
    data = shutil.copytree(small, tmp_path / "data", ignore=unseen)
    result = budgetlm.evaluate(run, suite="small-tuning", data=data, lr=1e-3)
    assert (result.failed, result.tasks["upos"].split) == ({}, "held_out")
    assert {each.group for each in load("blimp", data, TUNING).scored["train"].examples} == {
        "ellipsis"
    }


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(0, 15))
def test_no_held_out_sentence_has_a_phrase_left_in_training(seed, count):
    rng = random.Random(seed)
    sentences = [[f"w{rng.randrange(500)}" for _ in range(14)] for _ in range(30)]
    parts = [words[rng.randrange(7) : rng.randrange(8, 15)] for words in sentences * 4]
    examples = [Example((" ".join(words),), 0) for words in parts + sentences]
    rng.shuffle(examples)
    train, held = hold_out(examples, count, phrases=True)
    assert len(held) == count
    for kept in (f" {each.texts[0]} " for each in train):
        assert not any(kept in f" {h.texts[0]} " or f" {h.texts[0]} " in kept for h in held)
    assert hold_out(examples, count, phrases=False)[0] == examples[: len(examples) - count]


@pytest.mark.parametrize("version", [BPE_1, BPE_2])
@pytest.mark.parametrize("length", [8, 128])
def test_each_token_is_credited_to_its_own_word(version, length):
    tokenizer = train_tokenizer(["We went to Ohio"] * 5, 300, version)
    examples = [Example(("We", "don't", "know", "Zoë", "."), None), Example(("日本", "Ohio"), None)]
    ids = [[] for _ in range(7)]
    for item in word_items(tokenizer, examples, length):
        assert len(item) <= length
        for token, (word,) in zip(item.sequences[0][0], item.target, strict=True):
            if word >= 0:
                ids[word].append(token)
    words = [word for each in examples for word in each.texts]
    assert [tokenizer.decode(each).strip() for each in ids] == words


@pytest.mark.slow
def test_a_probe_is_run_once_unless_the_seed_draws_the_weights(run, small, caplog):
    options = {"suite": "small", "data": small, "tasks": "upos,blimp", "seeds": 3}
    with caplog.at_level("INFO", "budgetlm"):
        trained = budgetlm.evaluate(run, **options).tasks["blimp"]
    assert (len(trained.scores), caplog.text.count("blimp, seed")) == (3, 1)
    untrained = budgetlm.evaluate(run, untrained=True, **options | {"seeds": 8}).tasks["blimp"]
    assert len(set(untrained.scores)) > 1


def test_all_of_blimp_is_reported_by_phenomenon(run, small):
    task = budgetlm.evaluate(run, suite="blimp", data=small / "blimp").tasks["blimp"]
    assert sorted(task.categories) == ["argument_structure", "binding", "ellipsis"]
    assert task.score == pytest.approx(np.mean(list(task.categories.values())))


def test_a_tie_counts_half():
    margins = [2.0, 0.0, -1.0, float("nan"), 0.1]
    scores = KINDS["pairs"].compute(["pair_accuracy"], margins, [0] * 5)
    assert scores == {"pair_accuracy": pytest.approx(60)}


def scored(eval_model, text):
    encoding = eval_model.tokenizer.encode(text)
    ids, scorer = torch.tensor([encoding.ids]), eval_model.scorer().eval()
    with torch.no_grad():
        return scorer, ids, scorer(ids, torch.tensor([encoding.special_tokens_mask]) == 0).item()


def test_pseudo_log_likelihood_is_the_sum_of_transformers_masked_losses(tmp_path):
    eval_model = open_model(toy.save_model(tmp_path / "bert", auto="AutoModelForMaskedLM"))
    scorer, ids, found = scored(eval_model, "The red apple .")
    losses = []
    for position in range(1, 5):
        here = torch.arange(6) == position
        masked = ids.masked_fill(here, toy.WORDS.index("[MASK]"))
        losses.append(scorer.model(masked, labels=ids.masked_fill(~here, -100)).loss.item())
    assert found == pytest.approx(-sum(losses), rel=1e-5)


def test_a_causal_model_is_scored_by_transformers_own_loss(tmp_path, small):
    folder = toy.save_model(tmp_path / "gpt", "gpt2", "AutoModelForCausalLM")
    scorer, ids, found = scored(open_model(folder, needs_encoder=False), "The red apple .")
    text = ids[:, :-1]
    assert found == pytest.approx(-4 * scorer.model(text, labels=text).loss.item(), rel=1e-5)
    result = budgetlm.evaluate(folder, suite="blimp", data=small)
    assert result.tasks["blimp"].method == "log-likelihood"


def test_electras_detector_scores_its_sentences(tmp_path):
    folder = toy.save_model(tmp_path / "electra", "electra", "AutoModelForPreTraining")
    scorer, ids, found = scored(open_model(folder), "The red apple .")
    original = 1 - scorer.model(ids).logits[0, 1:-1].sigmoid()
    assert found == pytest.approx(original.log().sum().item(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("masked", "pseudo-log-likelihood"),
        ("causal", "log-likelihood"),
        ("replaced", "replaced-token detection"),
    ],
)
def test_a_run_and_its_export_score_alike(kind, method, tiny_corpus, tmp_path):
    train(tiny_corpus, tmp_path / "run", {"objective.kind": kind})
    budgetlm.export(tmp_path / "run", tmp_path / "export")
    exported = open_model(tmp_path / "export", needs_encoder=False, trust_remote_code=True)
    (ours, _, expected), (theirs, _, found) = (
        scored(each, "The red apple.") for each in (open_model(tmp_path / "run"), exported)
    )
    assert ours.method == theirs.method == method
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_model_without_its_head_is_told_so_before_any_training(bert, small, rates, caplog):
    with pytest.raises(UserError, match="without its pretraining head"):
        budgetlm.evaluate(bert, suite="blimp", data=small)
    result = budgetlm.evaluate(bert, suite="small", data=small, tasks="upos,blimp")
    assert (list(result.tasks), list(result.failed), result.average) == (["upos"], ["blimp"], None)
    with pytest.raises(UserError, match="upos is never fine-tuned"):
        budgetlm.evaluate(bert, suite="small", data=small, tasks="upos", epochs=0)


def test_tfidf_sees_whether_a_pair_shares_its_words():
    rng = random.Random(0)

    def pairs(count):
        for number in range(count):
            first, other = (f"{rng.getrandbits(64):x} {rng.getrandbits(64):x}" for _ in "ab")
            yield Example((first, first if number % 2 else other), number % 2)

    known = list(pairs(40))
    scored = [Example((a.texts[0], b.texts[0]), int(a is b)) for a in known[:3] for b in known[:3]]
    assert KINDS["classes"].tfidf_answers(known, scored) == [each.label for each in scored]


@pytest.mark.slow
def test_the_real_sets_have_their_official_sizes(shared_data, tmp_path):
    upos, blimp = load("upos", shared_data), load("blimp", shared_data, SUITES["blimp"])
    assert sum(len(each.texts) for each in upos.train.examples) == 204_577
    pairs = blimp.scored["train"].examples
    assert (len(pairs), len({each.group for each in pairs})) == (67_000, 12)
    reported, tuned = (load("blimp", shared_data, s).scored["train"] for s in (SMALL, TUNING))
    assert len(reported.examples) == len(tuned.examples) == 3_350
    (tmp_path / "ud_ewt").mkdir()
    for split in ("train", "dev"):
        original = shared_data / "ud_ewt" / "en_ewt-ud-dev.first60.conllu"
        shutil.copy(original, tmp_path / "ud_ewt" / f"en_ewt-ud-{split}.conllu")
    for name in ("upos", "deprel"):
        first = load(name, shared_data).scored["validation"].examples[:60]
        assert load(name, tmp_path).scored["validation"].examples == first
