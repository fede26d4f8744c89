"""Nothing that is scored was trained on, and labels and texts are what the user meant."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetlm
from budgetlm import UserError
from budgetlm.data.cache import corpus_for, corpus_with
from budgetlm.data.config import DataConfig
from budgetlm.data.corpus import open_corpus
from budgetlm.data.readers.sources import Skipped, find_text
from budgetlm.data.wording import wording
from budgetlm.evaluation.tasks.custom import load_custom
from budgetlm.evaluation.tasks.custom_files import CustomTask
from budgetlm.evaluation.tasks.lists import as_list
from data.prose import decoded
from evaluation import toy

RESPELT = [str.upper, lambda text: text.replace(" ", "  "), lambda text: text.replace(" ", "\xa0")]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(count, words=8, seed=0):
    dice = random.Random(seed)
    return [
        " ".join("".join(dice.choices("abcdefgh", k=5)) for _ in range(words)) for _ in range(count)
    ]


def table(name, texts):
    return toy.write_table(Path(name), [(text, "ab"[n % 2]) for n, text in enumerate(texts)])


def lines(name, texts):
    Path(name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return name


def wordings(rows):
    return {wording(example.texts[0]) for example in rows.examples}


def sides(folder):
    corpus = open_corpus(folder)
    return [{wording(text) for text in decoded(corpus, split)} for split in ("train", "validation")]


@settings(max_examples=200, derandomize=True, database=None)
@given(st.text(), st.text(st.characters(max_codepoint=127)))
def test_a_wording_is_the_same_in_pieces_and_without_spacing_or_case(text, plain):
    assert wording(f" {text}\n{plain.upper()}") == wording(text) + wording(plain)
    assert wording(f"{plain}\xa0") == wording(plain)


@pytest.mark.parametrize("respelt", RESPELT)
def test_copies_stay_on_one_side_of_a_table(respelt):
    data = load_custom(CustomTask(table("all.csv", [*texts(50), *map(respelt, texts(50))])))
    [scored] = data.scored.values()
    assert len(scored.examples) == 20 and not wordings(scored) & wordings(data.train)


def test_shared_rows_are_counted_and_not_scored(here, command):
    table("train.csv", texts(40))
    table("dev.csv", [*map(str.upper, texts(30)), *texts(12, seed=1)])
    flags = "--data", "train.csv", "--validation", "dev.csv", "--seeds", 1, "--epochs", 1
    _, out, err = command("eval", "run", *flags, "--json")
    [task] = json.loads(out)["tasks"].values()
    assert (task["train_rows"], task["scored_rows"], task["shared_rows"]) == (40, 12, 30)
    assert "30 of the 42 rows of dev.csv are also in train.csv" in err


def test_a_validation_file_that_is_a_part_of_the_data_is_held_out_of_it():
    data = load_custom(CustomTask(table("all.csv", texts(50)), table("dev.csv", texts(20))))
    assert (len(data.train.examples), len(data.scored["validation"].examples)) == (30, 20)
    with pytest.raises(UserError, match="too little to train on"):
        load_custom(CustomTask(Path("all.csv"), Path("all.csv")))


@pytest.mark.parametrize("deduplicate", [False, True])
@pytest.mark.parametrize("words", [40, 900])
def test_copies_of_validation_documents_are_not_trained_on(deduplicate, words, caplog):
    held = texts(6, words)
    copies = [*held[:3], *(respelt(text) for respelt, text in zip(RESPELT, held[3:], strict=True))]
    train = lines("train.jsonl", [*texts(30, words, seed=1), *copies, copies[0]])
    options = {"validation": lines("dev.jsonl", held), "deduplicate": deduplicate}
    manifest = budgetlm.prepare(train, "out", vocab_size=300, **options)
    assert manifest.dropped == {
        "shared_documents": 7,
        "duplicate_documents": 0,
        "filtered_parts": 0,
    }
    assert list(map(len, sides("out"))) == [30, 6] and not set.intersection(*sides("out"))
    assert "Left out of training: 7 documents" in caplog.text and not manifest.warnings
    with pytest.raises(UserError, match="leaves none to train on"):
        budgetlm.prepare(lines("copy.jsonl", copies), "none", **options)


@pytest.mark.parametrize("respelt", RESPELT)
@pytest.mark.parametrize("words", [40, 900])
def test_copies_stay_on_one_side_of_a_corpus(respelt, words):
    both = [*texts(60, words), *map(respelt, texts(60, words))]
    budgetlm.prepare(lines("all.jsonl", both), "out", vocab_size=300)
    train, validation = sides("out")
    assert len(train) + len(validation) == 60 and len(validation) <= 15


def test_validation_text_that_was_cut_from_a_training_file_is_warned_of():
    Path("all.txt").write_text("\n".join(texts(900)))
    Path("tail.txt").write_text("\n".join(texts(900)[-200:]))
    [warning] = budgetlm.prepare("all.txt", "out", validation="tail.txt", vocab_size=300).warnings
    assert warning.startswith("5 of 5 passages of the validation text also stand inside training")


def test_the_corpus_of_an_older_run_can_be_made_again():
    train, dev = lines("train.jsonl", texts(40, 40)), lines("dev.jsonl", texts(6, 40))
    data = DataConfig.of(train, validation=dev, vocab_size=300)
    older = corpus_for(data, method=1)
    assert corpus_with(older.fingerprint, data).folder == older.folder != corpus_for(data).folder
    again = budgetlm.prepare(train, older.folder, validation=dev, vocab_size=300)
    assert again == older.manifest


def classes(labels, label_type="auto"):
    path = toy.write_table(Path("labels.csv"), list(zip(texts(len(labels)), labels, strict=True)))
    return load_custom(CustomTask(path, label_type=label_type), needs_train=False).task.classes


def test_classes_are_text_as_written(caplog):
    labels = ["1.10", "1.1", "10", "2", "01", "1", "1.0", "none"]
    assert classes(labels, "classes") == ("01", "1", "1.0", "1.1", "1.10", "2", "10", "none")
    assert as_list("[1.10, 1.1]") == ["1.10", "1.1"]
    for ambiguous in ["1", "01", "2"], ["1.1", "1.10", "other"]:
        with pytest.raises(UserError, match=r"equal as numbers.*--label-type classes"):
            classes(ambiguous)
    assert classes(["1.1", "1.10", "1.2"]) == () and "'1.1' and '1.10' are the same" in caplog.text


def test_the_cases_from_real_files(cases, caplog):
    codes = load_custom(CustomTask(cases / "codes.csv", label_type="classes"))
    assert codes.task.classes == ("1.1", "1.10", "1.2")
    assert load_custom(CustomTask(cases / "none-class.csv")).task.classes == ("1", "2")
    assert "'none' (10) are left out. If those are classes too, add --label-type" in caplog.text
    load_custom(CustomTask(cases / "stray-quotes.csv"))
    assert "stray-quotes.csv, lines 6 to 31" in caplog.text


@pytest.mark.parametrize(
    ("name", "cell"),
    [("id", "x{}y"), ("userId", "u{}x"), ("Unnamed: 0", "{}"), ("a", "T-{}"), ("b", "9fe3{:04}")],
)
def test_ids_are_not_taken_for_the_text(name, cell):
    rows = "".join(f"{cell.format(n)},{'ab'[n % 2]}\n" for n in range(30))
    (path := Path("ids.csv")).write_text(f"{name},label\n{rows}")
    with pytest.raises(UserError, match=r"has no column of text.*--text-column"):
        load_custom(CustomTask(path))
    assert load_custom(CustomTask(path, text_columns=[name])).task.text_columns == (name,)


@pytest.mark.parametrize(
    ("sizes", "held_out"),
    [
        ({"train.txt": 9, "dev.txt": 2, "README.md": 1}, ["dev.txt"]),
        ({"en/train/a.txt": 9, "en/dev/a.txt": 2, "dev/a.txt": 1}, ["en/dev/a.txt"]),
        ({"notes/ml/train/a.txt": 9, "dev/a.txt": 2}, []),
        ({"train/a.txt": 1, "dev/a.txt": 9}, []),
        ({"train/a.txt": 1, "test/a.txt": 9}, []),
        ({"book.txt": 9, "code/data/train.txt": 2, "code/data/val.txt": 1}, []),
    ],
)
def test_only_a_folder_that_is_divided_holds_out_its_own_files(sizes, held_out):
    for name, size in sizes.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text("word " * size)
    found = find_text("in", None, "utf-8", Skipped())
    assert list(found.validation_files) == [Path("in", name) for name in held_out]
    assert len(found.files) + len(held_out) == len(sizes)
