import shutil

import pytest

import budgetlm
from budgetlm import UserError, leaderboard
from budgetlm.objective.stream import CorpusStream
from tiny import STEP_TOKENS, write_text_files
from tiny_training import before_step, train, weights

MORE = {"tokens": 10 * STEP_TOKENS, "device": "cpu"}


@pytest.fixture
def earlier(tiny_corpus, tmp_path):
    train(tiny_corpus, tmp_path / "earlier")
    return tmp_path / "earlier"


@pytest.mark.learns
@pytest.mark.slow
def test_it_starts_from_the_weights_and_the_next_unseen_text(earlier, tmp_path, monkeypatch):
    seen, starts, sequences = [], [], CorpusStream.sequences
    monkeypatch.setattr(
        CorpusStream, "sequences", lambda s, some: seen.append(some.start) or sequences(s, some)
    )
    before_step(monkeypatch, lambda module: starts.append(module.model.head.bias.detach().clone()))
    longer = MORE | {"tokens": 60 * STEP_TOKENS}  # ten steps only undo the end of the decay
    result = budgetlm.train(init=earlier, out=tmp_path / "more", **longer)
    before = budgetlm.load_run(earlier).result
    assert starts[0].equal(weights(earlier)["head.bias"]) and min(seen) == 20 * 8
    assert result.continued_from == before.run_id and result.val_loss < before.val_loss
    assert result.data_fingerprint == before.data_fingerprint


@pytest.mark.parametrize(
    ("options", "rate", "decay"),
    [
        ({}, 0.004, 0.95),
        ({"overrides": {"optim.lr": 0.02}}, 0.02, 0.95),
        ({"overrides": {"schedule.warmup": 0.2}}, 0.004, 0.7),
        ({"data": "new"}, 0.01, 0.7),
    ],
)
def test_an_extension_of_a_quarter_gets_a_lower_rate(
    tiny_corpus, tmp_path, monkeypatch, options, rate, decay
):
    monkeypatch.chdir(write_text_files(tmp_path / "new", seed=1).parent)
    train(tiny_corpus, "earlier", {"optim.lr": 0.01}, tokens=12 * STEP_TOKENS)
    budgetlm.train(init="earlier", out="more", tokens=3 * STEP_TOKENS, device="cpu", **options)
    recipe = budgetlm.load_run("more").recipe
    assert (recipe.optim.lr, recipe.schedule.decay) == (rate, decay)


@pytest.mark.slow
def test_new_text_keeps_the_tokenizer_and_the_run_stands_alone(earlier, tmp_path, monkeypatch):
    monkeypatch.setenv("BUDGETLM_CACHE", str(tmp_path / "cache"))
    options = MORE | {"init": earlier, "data": write_text_files(tmp_path / "new", seed=1)}
    budgetlm.train(out=tmp_path / "whole", **options)
    budgetlm.train(out=tmp_path / "run", job_seconds=1e-3, **options)
    words = budgetlm.load_run(earlier).tokenizer.get_vocab()
    for gone in (earlier, tmp_path / "cache", tmp_path / "run" / "checkpoints"):
        shutil.rmtree(gone)
    budgetlm.resume(tmp_path / "run")
    assert budgetlm.load_run(tmp_path / "run").tokenizer.get_vocab() == words
    assert weights(tmp_path / "run")["head.bias"].equal(weights(tmp_path / "whole")["head.bias"])


@pytest.mark.slow
def test_it_cannot_pass_for_a_run_from_scratch(earlier, tiny_corpus, tmp_path):
    budgetlm.train(init=earlier, out=tmp_path / "more", **MORE)
    train(tiny_corpus, tmp_path / "fresh", **MORE)
    with pytest.raises(leaderboard.Rejected, match="from scratch"):
        leaderboard.add(tmp_path / "more", tmp_path / "board")
    with pytest.raises(UserError, match=r"start: run \w+ against from scratch"):
        budgetlm.compare(tmp_path / "more", tmp_path / "fresh")


def test_the_summary_says_when_the_parent_was_better(tiny_run, tmp_path, command):
    flags = "--tokens", 3 * 8 * 128, "--set", "optim.lr=1", "--device", "cpu", "--out", tmp_path
    out, parent = command("train", "--init", tiny_run, *flags)[1], budgetlm.load_run(tiny_run)
    assert f"has {parent.result.val_loss:.3f} on the same text, so this one is worse" in out


def test_what_cannot_fit_the_weights_is_refused(earlier, tmp_path):
    budgetlm.prepare(write_text_files(tmp_path / "text"), tmp_path / "other", vocab_size=270)
    for options, message in [
        ({"overrides": {"model.depth": 3}}, "model.depth cannot be set"),
        ({"vocab_size": 500}, "keeps its run's tokenizer"),
        ({"data": tmp_path / "other"}, "another tokenizer"),
    ]:
        with pytest.raises(UserError, match=message):
            budgetlm.train(init=earlier, out=tmp_path / "more", **MORE, **options)
    assert not (tmp_path / "more").exists()


@pytest.mark.slow
def test_more_hours_on_the_embedded_corpus_keep_its_fingerprint(tmp_path):
    before = train("builtin:sotu", tmp_path / "earlier", tokens=3 * STEP_TOKENS)
    after = budgetlm.train(init=tmp_path / "earlier", out=tmp_path / "more", **MORE)
    order = budgetlm.load_run(tmp_path / "more").config
    assert after.data_fingerprint == before.data_fingerprint
    assert (order.first_row, order.data.public_sources) == (3 * 8, ["builtin:sotu"])
