import shutil
import signal
import threading
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import processors

import budgetlm
from budgetlm import UserError
from budgetlm.data.corpus import open_corpus
from budgetlm.data.tokenizer import BPE_1, load_tokenizer, named_tokenizer, train_tokenizer
from data.prose import documents, write_jsonl
from tiny_training import interrupted

STORED = Path(__file__).parents[1] / "formats" / "stored"
WORDS = {
    "Hindi": "किताब पानी लड़की स्कूल सुबह दुनिया कहानी भाषा",
    "Thai": "หนังสือ น้ำ ที่นี่ โรงเรียน",
    "Tamil": "புத்தகம் தண்ணீர்",
    "Arabic with vowels": "كِتَاب مَدْرَسَة",
    "Persian with a non-joiner": "می\u200cخواهم کتاب\u200cها",  # noqa: RUF001
    "Sinhala with a joiner": "ශ්\u200dරී",
    "decomposed Latin": unicodedata.normalize("NFD", "tiếng Việt café"),
}


@pytest.fixture(scope="module")
def english():
    return train_tokenizer(["We went to Ohio, and it's far."] * 10, 400)


def spans(encoding, *texts):
    places = zip(encoding.sequence_ids, encoding.offsets, strict=True)
    return [texts[number][start:end] for number, (start, end) in places if number is not None]


@pytest.mark.parametrize("script", WORDS)
def test_a_common_word_is_one_token(script):
    text = WORDS[script]
    encoding = train_tokenizer([text] * 20, 1000).encode(text)
    assert spans(encoding, text) == text.split(" ")


def test_offsets_leave_out_the_space_before_a_word(english):
    assert english.encode("We went to Ohio").offsets[1:-1] == [(0, 2), (3, 7), (8, 10), (11, 15)]
    pair = "We went", "to Ohio, it's"
    assert spans(english.encode(*pair), *pair) == ["We", "went", "to", "Ohio", ",", "it", "'s"]


def test_split_words_get_the_ids_that_they_have_in_a_sentence(english):
    encoding = english.encode(["went", "to", "Ohio"], is_pretokenized=True)
    assert encoding.ids == english.encode("went to Ohio").ids
    assert encoding.offsets[1:-1] == [(0, 4), (0, 2), (0, 4)]


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(min_size=1))
def test_no_text_is_lost(english, text):
    assert english.decode(english.encode(text).ids) == " " + text.removeprefix(" ")


def test_a_foreign_byte_level_tokenizer_gets_trimmed_offsets(tmp_path):
    theirs = train_tokenizer(["We went to Ohio"] * 10, 400, BPE_1)
    theirs.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1))
    theirs.save(str(tmp_path / "tokenizer.json"))
    offsets = named_tokenizer(tmp_path).encode("We went to Ohio").offsets
    assert (offsets[1], offsets[-2]) == ((0, 2), (11, 15))


def test_naming_one_of_our_tokenizers_changes_nothing_in_it(tiny_corpus):
    for folder in (STORED / "run-1", tiny_corpus):
        assert named_tokenizer(folder).to_str() == load_tokenizer(folder).to_str()


def test_preparing_again_keeps_an_older_corpus(tmp_path):
    source = write_jsonl(tmp_path / "text.jsonl", documents(50))
    older = budgetlm.prepare(source, tmp_path / "older", tokenizer=BPE_1, vocab_size=400)
    assert budgetlm.prepare(source, tmp_path / "older", vocab_size=400) == older
    newer = budgetlm.prepare(source, tmp_path / "newer", vocab_size=400)
    assert newer.fingerprint != older.fingerprint == open_corpus(tmp_path / "older").fingerprint
    with pytest.raises(UserError, match="other text or options"):
        budgetlm.prepare(source, tmp_path / "older", tokenizer="builtin:bpe-2", vocab_size=400)


@pytest.mark.slow
def test_an_older_run_resumes_after_its_corpus_left_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BUDGETLM_CACHE", str(tmp_path / "cache"))
    source, run = write_jsonl(tmp_path / "text.jsonl", documents(50)), tmp_path / "run"
    stopped = interrupted(source, run, tokenizer=BPE_1, vocab_size=400)
    order = run / "run.json"  # a run from that time names no tokenizer
    (run / "checksums.json").unlink()
    order.write_text(order.read_text().replace(f'"{BPE_1}"', "null"))
    shutil.rmtree(tmp_path / "cache")
    result = budgetlm.resume(run)
    assert (result.status, result.data_fingerprint) == ("finished", stopped.data_fingerprint)


def test_ctrl_c_ends_the_training_without_reading_the_rest():
    def sample():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for number in range(10**6):
            taken.append(number)
            yield "word"

    taken, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train_tokenizer(sample(), 300)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(taken) < 10**6
