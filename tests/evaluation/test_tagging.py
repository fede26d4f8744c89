"""Entities and word tags: reading their files, scoring them, and spans in raw text."""

import json
import random

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from tokenizers import Tokenizer, models

import budgetlm
from budgetlm import UserError
from budgetlm.evaluation.finetune.windows import windows_on
from budgetlm.evaluation.kinds import find_kind
from budgetlm.evaluation.kinds.tagging import TAG, WEIGHT
from budgetlm.evaluation.tasks.custom import load_custom
from budgetlm.evaluation.tasks.custom_files import CustomTask
from budgetlm.evaluation.tasks.entities import as_iob2, entities_in
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.tagged import as_text
from evaluation import toy

ROWS = [
    (["#1", "Zoë", "Smith", "left", "."], ["O", "B-PER", "I-PER", "O", "O"]),
    (["#", "Rome", "Paris", "!"], ["O", "B-LOC", "B-LOC", "O"]),
] * 6


def read(path, **options):
    data = load_custom(CustomTask(path, **options), needs_train=False)
    [rows] = data.scored.values()
    found = [([e.texts[0][slice(*s)] for s in e.spans], list(e.label)) for e in rows.examples]
    return data.task.kind_name, found


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace("\t", " "),
        lambda text: text.replace("\t", "   NN I-NP "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "-DOCSTART-\tO\n\n" + text.replace("\n\n", "\n\n-DOCSTART- -X- O O\n\n"),
        lambda text: "# sent_id = 1\n" + text.replace("\n\n", "\n\n# a remark of some words\n"),
        lambda text: text.replace("\n\n", "\n\t\n\n") + "\n\n",
        lambda text: "word\ttag\n" + text.rstrip(),
        lambda text: text.replace("I-PER", "E-PER").replace("B-LOC", "S-LOC"),
        lambda text: text.replace("B-PER", "I-PER"),
    ],
)
@pytest.mark.parametrize("name", ["train.conll", "train.txt"])
def test_conll_as_people_save_it(saved, name, tmp_path):
    path = toy.write_conll(tmp_path / name, ROWS)
    path.write_bytes(saved(path.read_text("utf-8")).encode())
    assert read(path) == ("entities", ROWS)


def test_lists_in_json_csv_and_parquet_with_the_names_of_its_classes(tmp_path):
    records = [{"id": n, "tokens": words, "ner_tags": tags} for n, (words, tags) in enumerate(ROWS)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    toy.write_table(tmp_path / "a.csv", [map(repr, row) for row in ROWS], ("words", "tags"))
    toy.write_conll(tmp_path / "a.tsv", ROWS)
    names = datasets.Sequence(datasets.ClassLabel(names=["O", "B-LOC", "B-PER", "I-PER"]))
    table = datasets.Dataset.from_list(records).cast_column("ner_tags", names)
    table.to_parquet(tmp_path / "a.parquet")
    for name in ("a.jsonl", "a.csv", "a.tsv", "a.parquet"):
        assert read(tmp_path / name) == ("entities", ROWS), name


def test_conllu_gives_the_words_and_any_column(tmp_path):
    (path := tmp_path / "a.conllu").write_text(toy.conllu_text(12, 0))
    kind, [(words, tags), *_] = read(path)
    assert (kind, words[:2], tags[:2]) == ("tagging", ["The", "red"], ["DET", "ADJ"])
    assert read(path, label_column="deprel")[1][0][1][:2] == ["det", "amod"]
    with pytest.raises(UserError, match=r"no column of tags called 'pos'.*upos"):
        read(path, label_column="pos")


def test_broken_sentences_are_named(tmp_path, caplog):
    path = toy.write_conll(tmp_path / "a.conll", ROWS)
    path.write_text((text := path.read_text("utf-8")).replace("left\tO", "left", 1), "utf-8")
    assert read(path)[1] == ROWS[1:] and "line 4" in caplog.text
    path.write_text(text.replace("left\tO", "left\t0", 1), "utf-8")
    with pytest.raises(UserError, match="'left' has the tag '0'"):
        read(path)


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("wnut17/wnut17train.first60.conll", "wnut17/train-00000-of-00001.parquet"),
        ("ud_ewt/en_ewt-ud-dev.first60.conllu", "ud_ewt/validation-00000-of-00001.parquet"),
    ],
)
def test_real_files_equal_their_tables(text, table, shared_data):
    (kind, rows), (same, whole) = read(shared_data / text), read(shared_data / table)
    assert (kind, rows) == (same, whole[:60])


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_scores_are_seqevals(prefixes):
    rng, tags = random.Random(0), ["O", "O", *(f"{p}-{t}" for p in prefixes for t in "XYZ")]
    for _ in range(50):
        right = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(8)]
        found = [[t if rng.random() < 0.7 else rng.choice(tags) for t in each] for each in right]
        expected = {
            "entity_f1": seqeval.f1_score(right, found),
            "precision": seqeval.precision_score(right, found),
            "recall": seqeval.recall_score(right, found),
            "macro_f1": seqeval.f1_score(right, found, average="macro", zero_division=0),
        }
        scores = find_kind("entities").compute(expected, found, right)
        assert scores == pytest.approx({name: 100 * value for name, value in expected.items()})
        assert all(entities_in(as_iob2(each)) == entities_in(each) for each in right)


@given(st.lists(st.sampled_from(["a", "Zoë", '"', "(", ")", ".", "'s", "$", "日本"]), min_size=1))
def test_joined_words_keep_their_places(words):
    text, spans = as_text(words)
    assert [text[start:end] for start, end in spans] == words


@given(st.integers(0, 90), st.none() | st.integers(0, 30), st.integers(6, 20))
def test_every_token_of_the_longer_text_belongs_to_one_window(count, other, length):
    encoding = toy.word_tokenizer().encode(
        "red " * count, None if other is None else "sky " * other
    )
    windows, loses = windows_on(encoding, length)
    own = [token for window in windows for token in window.tokens[window.own]]
    assert all(len(window.tokens) <= length for window in windows) and own == sorted(set(own))
    assert len(own) >= max(count, other or 0) and (other or not loses)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["run", "bert"])
def test_a_tagger_finds_exact_spans_in_raw_and_long_text(model, request, tmp_path, command):
    data = toy.write_conll(tmp_path / "a.conll", toy.tagged(100))
    options = toy.THOROUGH | {"data": data, "save": "tagger", "max_length": 16}
    [task] = budgetlm.evaluate(request.getfixturevalue(model), **options).tasks.values()
    assert task.metric == "entity_f1" and task.score > 90
    assert task.diagnosis.classes["THING"].count == task.scored_rows
    text = "The\u00a0red apple\nnear the sky."
    [span] = budgetlm.predict("tagger", text)[0].label
    assert (span["start"], span["end"], span["text"]) == (4, 13, "red apple")
    [found] = budgetlm.predict("tagger", long := "The blue apple near the sun . " * 30)
    assert not found.cut and found.label[-1]["start"] > len(long) - 150
    assert all(long[each["start"] : each["end"]] == each["text"] for each in found.label)
    assert "4-13\tTHING" in command("predict", "tagger", text)[1]


@pytest.mark.parametrize(("prefix", "weights"), [("##", [1000, 0]), ("", [1000, 100])])
def test_later_tokens_are_trained_only_if_nothing_marks_them(prefix, weights):
    vocabulary = {"[UNK]": 0, "Ro": 1, f"{prefix}me": 2}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, continuing_subword_prefix=prefix))
    adapter = find_kind("entities").adapter(tokenizer, 16, ("O", "B-LOC", "I-LOC"), {})
    [item] = adapter.encode([Example(("Rome",), ("B-LOC",), spans=((0, 4),))])
    assert item.target[:, TAG].tolist() == [1, 2] and item.target[:, WEIGHT].tolist() == weights
