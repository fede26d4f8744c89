import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Semaphore
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from budgetlm.data import cache, progress, shards, workspace
from budgetlm.data.corpus import open_corpus
from budgetlm.data.prepare import finalise, packer, preparation, survey
from budgetlm.data.prepare.api import prepare, tokenize_sources
from budgetlm.data.readers.chunks import chunked
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import find_text
from budgetlm.data.tokenizer import special_ids
from budgetlm.errors import UserError
from data.prose import cached, decoded, documents, quick, write_jsonl

TEXTS = documents(200)
STORED = Path(__file__).parents[1] / "formats" / "stored"


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "text.jsonl", TEXTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def prepared(sources, out, **options):
    prepare(sources, out, **options)
    return open_corpus(out)


def everything(corpus):
    return Counter(decoded(corpus, "train") + decoded(corpus, "validation"))


@pytest.mark.slow
def test_the_embedded_corpus_never_changes():
    assert cached(None, tokens_wanted=1_000_000).fingerprint == "f400aada28e996b9"
    corpus = cached("builtin:sotu", tokenizer="builtin:bpe-1")
    assert corpus.fingerprint == "3a47fd73a741654d"
    assert (len(corpus.train), len(corpus.validation)) == (2_500_167, 53_650)


def test_all_text_is_kept_and_copies_stay_in_one_split(tmp_path, out):
    odd = [
        "日本語の文章には空白がない。" * 400,
        "Привет, мир! مرحبا 👩‍🔬",
        "A literal [MASK] [SEP].",
    ]
    texts = [*TEXTS, *odd, *TEXTS, *documents(1, 9, words=2000)]
    corpus = prepared(write_jsonl(tmp_path / "a.jsonl", texts), out)
    assert everything(corpus) == Counter(texts)
    assert corpus.manifest.documents == len(texts)
    assert not set(decoded(corpus, "train")) & set(decoded(corpus, "validation"))
    assert corpus.counts[special_ids(corpus.tokenizer).mask] == 0


def test_cutting_into_chunks_gives_the_tokenizers_own_ids(source, tmp_path, out):
    tokenizer = prepared(source, out).tokenizer
    (text,) = documents(1, 9, words=3000)
    (tmp_path / "long.txt").write_text(text)
    assert tokenize_sources(tmp_path / "long.txt", tokenizer).tolist() == tokenizer.encode(text).ids


def test_ids_are_ranked_by_their_stored_counts(source, out):
    corpus = prepared(source, out, vocab_size=400)
    ids = corpus.train.span(0, len(corpus.train))
    assert corpus.counts.tolist() == np.bincount(ids, minlength=400).tolist()
    assert (np.diff(corpus.counts[4:]) <= 0).all()


def test_the_fingerprint_follows_the_text_and_not_its_form(source, tmp_path):
    (tmp_path / "b.csv").write_text("text\n" + "\n".join(TEXTS))
    changed = write_jsonl(tmp_path / "c.jsonl", [*TEXTS, "More."])
    first, same, other = (cached(path) for path in (source, tmp_path / "b.csv", changed))
    assert first.fingerprint == same.fingerprint != other.fingerprint


def test_the_cache_follows_content(source, tmp_path):
    first = cached(source)
    assert cached(shutil.copy(source, tmp_path / "moved.jsonl")).folder == first.folder
    assert "Changed." in everything(cached(write_jsonl(source, ["Changed.", *TEXTS])))


@quick
@given(st.integers(1, 10**12))
def test_the_hub_text_taken_covers_the_plan_with_little_to_spare(tokens):
    needed = max(cache.MIN_HUB_CHARS, tokens * cache.CHARS_PER_TOKEN)
    assert needed <= cache.hub_chars(tokens) < needed * 5 / 3


def test_one_long_document_is_split_by_chunks(tmp_path, out):
    (tmp_path / "book.txt").write_text(" ".join(TEXTS))
    corpus = prepared(tmp_path / "book.txt", out)
    assert corpus.manifest.held_out == "parts"
    assert Counter(" ".join(everything(corpus)).split()) == Counter(" ".join(TEXTS).split())


def test_the_tokenizers_sample_is_capped_and_ignores_order(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_BYTES", 10_000)

    def sample(texts):
        found = survey.Survey(chunk for text in texts for chunk in chunked([text]))
        return sorted(found.sample("given", set()))

    assert sample(TEXTS) == sample(TEXTS[::-1])
    assert 0 < sum(map(len, sample(TEXTS))) <= 10_000


@pytest.mark.parametrize("form", ["{}-00000.jsonl", "{}/part.jsonl", "wiki.{}.jsonl"])
def test_a_divided_folder_keeps_its_splits(tmp_path, out, form):
    splits = {"train": TEXTS, "validation": documents(20, 1), "test": documents(20, 2)}
    for split, texts in splits.items():
        write_jsonl(tmp_path / "set" / form.format(split), texts)
    corpus = prepared(tmp_path / "set", out)
    assert decoded(corpus, "train") == TEXTS
    assert decoded(corpus, "validation") == splits["validation"]
    assert corpus.manifest.skipped == 1
    assert len(tokenize_sources(tmp_path / "set", corpus.tokenizer)) == len(corpus.validation)


def test_names_that_only_resemble_splits_are_trained_on(tmp_path, out):
    for name, texts in {"train-times": TEXTS[:100], "test": TEXTS[100:]}.items():
        write_jsonl(tmp_path / "set" / f"{name}.jsonl", texts)
    assert everything(prepared(tmp_path / "set", out)) == Counter(TEXTS)


def test_a_validation_file_inside_the_source_is_not_trained_on(source, tmp_path, out):
    held_out = write_jsonl(tmp_path / "mine.jsonl", documents(20, 1))
    corpus = prepared(tmp_path, out, validation=held_out)
    assert (decoded(corpus, "train"), decoded(corpus, "validation")) == (TEXTS, documents(20, 1))


def test_the_real_corpus_comes_divided(shared_data):
    text = find_text(str(shared_data / "corpus"), None, "utf-8", Skipped())
    assert sum(1 for _ in text.for_validation().documents(Skipped())) == 339
    assert len(text.files) == 3


def test_a_named_tokenizer_keeps_its_ids_and_cuts_nothing_off(source, tmp_path, out):
    vocab = {"[UNK]": 0, "Note": 70_000}
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(4)
    tokenizer.save(str(tmp_path / "theirs.json"))
    corpus = prepared(source, out, tokenizer=tmp_path / "theirs.json")
    assert corpus.manifest.tokens == sum(len(text.split()) + 2 for text in TEXTS)
    assert corpus.train.sequences(np.array([0]), 2).tolist() == [
        [special_ids(corpus.tokenizer).cls, 70_000]
    ]


def test_deduplication_spans_sources(source, tmp_path, out):
    more = write_jsonl(tmp_path / "more.jsonl", [*TEXTS[:30], "New.", "New."])
    corpus = prepared([source, more], out, deduplicate=True)
    assert everything(corpus) == Counter([*TEXTS, "New."])
    assert corpus.manifest.dropped["duplicate_documents"] == 31


def test_weights_repeat_one_source_and_thin_another(source, tmp_path, out):
    more = write_jsonl(tmp_path / "more.jsonl", documents(400, 1))
    found = everything(prepared([source, more], out, weights=[2, 0.25]))
    assert {found[text] for text in TEXTS} == {2}
    assert 70 < sum(found[text] for text in documents(400, 1)) < 130


def test_the_command_takes_a_weight_for_each_source(command, source, out):
    assert command("prepare", source, "--out", out, "--weight", 2)[0] == 0
    assert everything(open_corpus(out)) == Counter(2 * TEXTS)


def test_a_cap_takes_the_same_start_whatever_the_stages(tmp_path):
    long = documents(40, words=700)
    source = write_jsonl(tmp_path / "a.jsonl", long)
    cap = sum(map(len, long[:30]))
    assert everything(prepared(source, tmp_path / "a", max_chars=cap)) == Counter(long[:30])
    corpus = prepared(source, tmp_path / "b", max_chars=cap, weights=[1.5], deduplicate=True)
    assert set(everything(corpus)) == set(long[:30])


def test_the_filter_drops_what_tokenises_badly(tmp_path, out):
    noise = [random.Random(seed).randbytes(100).hex() for seed in range(5)]
    source = write_jsonl(tmp_path / "a.jsonl", TEXTS + noise)
    corpus = prepared(source, out, vocab_size=400, max_tokens_per_char=0.6)
    assert everything(corpus) == Counter(TEXTS)
    assert corpus.manifest.dropped["filtered_parts"] == 5


def test_a_sorted_corpus_is_read_from_common_sequences_to_rare(source, tmp_path, out):
    corpus, plain = prepared(source, out, sort_rows=16), prepared(source, tmp_path / "plain")
    count = len(corpus.train) // 16
    indices = corpus.sequence_indices(np.arange(count), 16, seed=0)
    assert sorted(indices) == list(range(count))
    scores = np.log(corpus.counts[corpus.train.sequences(indices, 16)]).mean(axis=1)
    assert (np.diff([tenth.mean() for tenth in np.array_split(scores, 10)]) < 0).all()
    assert corpus.fingerprint != plain.fingerprint
    with pytest.raises(UserError, match="--sort-rows 32"):
        corpus.sequence_indices(np.arange(4), 32, seed=0)


class Stop(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (shards.ShardWriter, "write"),
        (preparation, "write_stored"),
        (finalise, "replacing"),
        (finalise, "write_sorted_order"),
        (finalise, "write_stored"),
    ],
)
def test_stopping_at_any_step_changes_nothing(tmp_path, out, monkeypatch, owner, step):
    source = write_jsonl(tmp_path / "a.jsonl", [*documents(2, 1, words=2000), *TEXTS[:80]])
    monkeypatch.setattr(shards, "SHARD_TOKENS", 4000)
    monkeypatch.setattr(packer, "BATCH_CHARS", 7000)
    monkeypatch.setattr(preparation, "Interval", lambda seconds: progress.Interval(0))
    expected = prepare(source, tmp_path / "unbroken", sort_rows=16)
    original, stops = getattr(owner, step), 0
    for allowed in range(20):

        def stopping(*args, left=iter(range(allowed))):  # noqa: B008
            if next(left, None) is None:
                raise Stop
            return original(*args)

        monkeypatch.setattr(owner, step, stopping)
        try:
            manifest = prepare(source, out, sort_rows=16)
            break
        except Stop:
            stops += 1
        with pytest.raises(UserError, match=r"partly prepared|no prepared corpus"):
            open_corpus(out)
    assert stops
    assert manifest == expected
    assert sorted(p.name for p in out.iterdir()) == sorted(
        p.name for p in (tmp_path / "unbroken").iterdir()
    )


def test_unfinished_work_for_other_text_is_not_reused(source, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(finalise, "write_stored", mock.Mock(side_effect=Stop))
        prepare(source, out)
    write_jsonl(source, documents(100, 5))
    assert everything(prepared(source, out)) == Counter(documents(100, 5))


@pytest.mark.parametrize("first_fails", [False, True])
def test_those_who_wait_for_one_corpus_all_get_it(source, out, monkeypatch, first_fails):
    waiters, trainings = Semaphore(0), []
    monkeypatch.setattr(workspace.log, "info", lambda *line: waiters.release())

    def train_once_both_wait(*args, train=preparation.train_tokenizer):
        trainings.append(args)
        if len(trainings) == 1:
            assert waiters.acquire(timeout=30) and waiters.acquire(timeout=30)
            if first_fails:
                raise Stop
        return train(*args)

    monkeypatch.setattr(preparation, "train_tokenizer", train_once_both_wait)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(prepare, source, out) for _ in range(3)]
    results = [job.result() for job in jobs if not isinstance(job.exception(), Stop)]
    assert results == [open_corpus(out).manifest] * (3 - first_fails)
    assert len(trainings) == 1 + first_fails


KILLED_WHILE_SEALING = """
import os, signal, sys
from budgetlm.data.prepare import api
from budgetlm.data.prepare import finalise
finalise._blocks = lambda path, dtype, blocks=finalise._blocks: (
    os.kill(os.getpid(), signal.SIGKILL) if "validation" in path.name else blocks(path, dtype)
)
api.prepare(*sys.argv[1:])
"""


@pytest.mark.slow
def test_the_command_carries_on_after_a_kill(source, tmp_path, out):
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WHILE_SEALING, source, out]).returncode == -9
    )
    command = [sys.executable, "-X", "importtime", "-m", "budgetlm", "prepare", source]
    done = subprocess.run([*command, "--out", out, "--json"], capture_output=True, text=True)
    assert "Carrying on" in done.stderr
    assert json.loads(done.stdout) == prepare(source, tmp_path / "again").model_dump(mode="json")
    assert not list(out.glob(".*"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tokenizers" in imported
    assert not imported & {"datasets", "huggingface_hub", "sotu", "torch", "transformers"}


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "is empty"),
        ([" "], {}, "is empty.*\n.*Skipped 1"),
        (["A few words."], {}, "too small"),
        (TEXTS, {"max_tokens_per_char": 0.01}, "Raise it"),
        (TEXTS, {"max_tokens_per_char": float("nan")}, "above 0"),
        (TEXTS, {"vocab_size": 10}, "--vocab-size must"),
        (TEXTS, {"vocab_size": 500, "tokenizer": "a.json"}, "Leave out"),
        (TEXTS, {"tokenizer": "a.json"}, "does not exist"),
        (TEXTS, {"encoding": "hex"}, "not an encoding"),
        (TEXTS, {"weights": [1, 2]}, "one --weight for each"),
        (TEXTS, {"weights": [0]}, "above 0"),
        (TEXTS, {"sort_rows": 0}, "--sort-rows"),
        (TEXTS, {"sort_rows": 10**6}, "too small"),
        (TEXTS, {"max_chars": 0}, "--max-chars"),
        (TEXTS, {"validation": "nowhere.txt"}, "nowhere.txt does not exist"),
        (TEXTS, {"validation": "builtin:nothing"}, "builtin:sotu"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, out, texts, options, message):
    with pytest.raises(UserError, match=message):
        prepare(write_jsonl(tmp_path / "a.jsonl", texts), out, **options)
    assert not out.exists()


def test_too_little_disk_is_refused(source, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=1000))
    with pytest.raises(UserError, match="is free"):
        prepare(source, out)


def test_nothing_is_overwritten(source, tmp_path, out):
    with pytest.raises(UserError, match="is not empty"):
        prepare(source, tmp_path)
    first = prepare(source, out)
    with pytest.raises(UserError, match="other text or options"):
        prepare(source, out, vocab_size=300)
    with pytest.raises(UserError, match="--vocab-size cannot apply"):
        cached(out, vocab_size=300)
    assert prepare(source, out) == first


@pytest.mark.parametrize("name", ["train-00000.bin", "tokenizer.json", "counts.bin", "order.bin"])
@pytest.mark.parametrize("harm", ["delete", "cut", "change"])
def test_damage_is_named(out, name, harm):
    shutil.copytree(STORED / "corpus-1", out)
    data = (out / name).read_bytes()
    (out / name).unlink()
    if harm != "delete":
        (out / name).write_bytes(data[:-2] + (b"" if harm == "cut" else b"??"))
    with pytest.raises(UserError, match=f"damaged: {name}"):
        open_corpus(out)
