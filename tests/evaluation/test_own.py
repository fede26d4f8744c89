import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetlm
from budgetlm import UserError
from budgetlm.evaluation.tasks.custom import load_custom
from budgetlm.evaluation.tasks.custom_files import CustomTask
from evaluation import toy

ROWS = [(text, ("warm", "cold")[label]) for text, label in toy.sentences(120)]
FAST = {"seeds": 1, "lr": 5e-3, "device": "cpu", "precision": toy.FAST["precision"]}


def task_with_labels(texts, label_type):
    table = toy.write_table(Path("labels.csv"), [("sky", text) for text in texts])
    return load_custom(CustomTask(table, label_type=label_type), needs_train=False).task


@pytest.mark.parametrize(
    ("texts", "label_type", "classes"),
    [
        (["-1", "1", "1.0", "1"], "auto", ("-1", "1")),
        (["10", "9", "2"], "auto", ("2", "9", "10")),
        (["Yes", "yes", "yes", "no"], "auto", ("no", "yes")),
        (["no", "no", "No.", "\uff4e\uff4f", "\xe9", "\xe9", "e\u0301"], "auto", ("no", "\xe9")),
        ([".", "..", "a"], "auto", (".", "..", "a")),
        (["none", "some", "NA"], "auto", ("NA", "none", "some")),
        (["a", "A"], "classes", ("A", "a")),
        (["0", "1", "N/A"], "auto", ("0", "1")),
        (["0.5", "1", "nan"], "auto", ()),
        ([str(n) for n in range(21)], "auto", ()),
        (["1", "2", "5"], "number", ()),
    ],
)
def test_what_labels_mean(texts, label_type, classes):
    task = task_with_labels(texts, label_type)
    assert (task.kind_name, task.classes) == ("classes" if classes else "number", classes)


@pytest.mark.parametrize(
    ("texts", "label_type", "message"),
    [
        (["3", "3,5"], "auto", "line 3: the label '3,5' is not a plain number"),
        (["12%", "15%"], "auto", "not a plain number"),
        (["good", "bad"], "number", "'good' is not a plain number"),
        ([f"id{n}" for n in range(50)], "auto", "50 different labels"),
        ([f"id{n}" for n in range(1001)], "classes", "the limit is 1,000"),
        (["a", "b"], "span", "Choose from: auto, classes, entities"),
    ],
)
def test_doubtful_labels_are_refused(texts, label_type, message):
    with pytest.raises(UserError, match=message):
        task_with_labels(texts, label_type)


def test_a_text_in_two_unicode_forms_stays_on_one_side(tmp_path):
    rows = [f"caf{e} {n},{n % 2}\n" for n in range(40) for e in ("\xe9", "e\u0301")]
    (tmp_path / "task.csv").write_text("text,label\n" + "".join(rows), encoding="utf-8")
    data = load_custom(CustomTask(tmp_path / "task.csv"))
    train, held = (
        {example.texts[0].split()[1] for example in side.examples}
        for side in (data.train, data.scored["held_out"])
    )
    assert len(held) == 8 and not train & held


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_held_out_rows_share_no_text_with_training_and_ignore_order(tmp_path_factory, seed):
    rng = random.Random(seed)
    rows = rng.choices(ROWS[:60], k=100)
    path = tmp_path_factory.mktemp("own") / "a.csv"
    data = load_custom(CustomTask(toy.write_table(path, rows)))
    train, scored = data.train.examples, data.scored["held_out"].examples
    assert len(train) + len(scored) == 100
    assert not {row.texts for row in train} & {row.texts for row in scored}
    assert {row.label for row in train} == {row.label for row in scored} == {0, 1}
    rng.shuffle(rows)
    shuffled = load_custom(CustomTask(toy.write_table(path, rows)))
    assert shuffled.fingerprint("held_out") == data.fingerprint("held_out")


def test_every_format_gives_the_same_task(tmp_path):
    records = [{"text": text, "label": label} for text, label in ROWS]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    toy.write_table(tmp_path / "a.tsv", ROWS, delimiter="\t")
    toy.write_table(tmp_path / "a.csv", ROWS, header=("\ufeffReview", " Label"), delimiter=";")
    assert (
        len({load_custom(CustomTask(path)).fingerprint("held_out") for path in tmp_path.iterdir()})
        == 1
    )


def test_unusable_rows_are_counted_and_named(tmp_path, caplog):
    rows = [("sky", ""), ("", "warm"), ("text", "label"), *ROWS]
    data = load_custom(CustomTask(toy.write_table(tmp_path / "a.csv", rows)))
    assert (data.train.skipped, data.task.classes) == (3, ("cold", "warm"))
    assert "a.csv, line 2: it has no label" in caplog.text


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (("a", "b", "label"), [("x", "y", "z")], "--text-column.*'a', 'b', 'label'"),
        (("text", "mood"), ROWS, "no column 'label'.*--label-column"),
        (("text", "label"), [], "no row with both"),
        (("text", "label"), ROWS[:4], "too few"),
        (("text", "label"), ROWS[::2], "the same label"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, header, rows, message):
    with pytest.raises(UserError, match=message):
        load_custom(CustomTask(toy.write_table(tmp_path / "a.csv", rows, header)))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["run", "bert"])
@pytest.mark.learns
def test_the_saved_model_stands_alone_and_gives_the_scored_answers(model, tmp_path, request):
    source = shutil.copytree(request.getfixturevalue(model), tmp_path / "source")
    noisy = [(text, "warm") for text, _ in toy.sentences(20, seed=5)] + ROWS[1:2]
    tables = {
        "data": toy.write_table(tmp_path / "mood.csv", ROWS),
        "validation": toy.write_table(tmp_path / "dev.csv", noisy),
    }
    result = budgetlm.evaluate(source, **tables, **FAST)
    assert (result.protocol.name, result.tasks["mood"].complete) == ("own-tiny", None)
    new = [number for number, (text, _) in enumerate(noisy) if text not in dict(ROWS)]
    assert result.tasks["mood"].shared_rows == len(noisy) - len(new)
    assert result.average == pytest.approx(100 * sum(n % 2 == 0 for n in new) / len(new))
    moved = result.saved_model.rename(tmp_path / "moved")
    shutil.rmtree(source)
    found = budgetlm.predict(moved, [text for text, _ in noisy])
    assert [each.label for each in found] == ["warm", "cold"] * 10 + ["cold"]
    assert sum(found[0].probabilities.values()) == pytest.approx(1)
    with pytest.raises(UserError, match="one text at a time"):
        budgetlm.predict(moved, [("a", "b")])
    (moved / "head.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        budgetlm.predict(moved, "The red sky")


@pytest.mark.slow
@pytest.mark.learns
def test_numbers_of_any_size_are_predicted_in_their_own_units(bert, tmp_path):
    rows = [("sun", text, 200_000 + 50_000 * n) for text, n in toy.sentences(150, 3)]
    table = toy.write_table(tmp_path / "a.csv", rows, ("title", "body", "price"))
    columns = {"text_columns": ["title", "body"], "label_column": "price", "label_type": "number"}
    result = budgetlm.evaluate(bert, data=table, save="model", **columns, **toy.THOROUGH)
    assert result.tasks["a"].metric == "pearson"
    found = budgetlm.predict("model", [row[:2] for row in rows[:3]])
    assert [each.label for each in found] == pytest.approx([200e3, 250e3, 300e3], abs=25e3)


@pytest.mark.slow
def test_a_saved_model_is_never_replaced_and_comes_back_if_deleted(bert, tmp_path):
    options = FAST | {"data": toy.write_table(tmp_path / "a.csv", ROWS), "save": "m", "epochs": 1}
    first = budgetlm.evaluate(bert, **options)
    weights = (tmp_path / "m" / "head.safetensors").read_bytes()
    assert budgetlm.evaluate(bert, **options) == first
    with pytest.raises(UserError, match="already holds something else"):
        budgetlm.evaluate(bert, **options | {"lr": 1e-4})
    shutil.rmtree("m")
    budgetlm.evaluate(bert, **options)
    assert (tmp_path / "m" / "head.safetensors").read_bytes() == weights
