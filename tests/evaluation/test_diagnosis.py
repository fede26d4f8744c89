"""Several labels, long texts, what a user is told of their own task, and files of predictions."""

import csv
import json
import random
from pathlib import Path

import openpyxl
import pytest
from sklearn import metrics

import budgetlm
from budgetlm import UserError
from budgetlm.data.readers.tables import Skipped, column_names, read_table
from budgetlm.evaluation.breakdown import tally_classes
from budgetlm.evaluation.diagnosis import diagnose
from budgetlm.evaluation.kinds import find_kind
from budgetlm.evaluation.tasks.custom import load_custom
from budgetlm.evaluation.tasks.custom_files import CustomTask
from evaluation import toy


def labels_of(path, **options):
    data = load_custom(CustomTask(path, **options), needs_train=False)
    [rows] = data.scored.values()
    return [{data.task.classes[index] for index in each.label} for each in rows.examples]


def test_several_labels_come_from_lists_or_a_separator_and_are_never_guessed(tmp_path):
    rows = [*toy.with_two_labels(30), ("The night .", [])]
    expected = [set(names) for _, names in rows]
    (lists := tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps({"text": text, "labels": names}) for text, names in rows)
    )
    assert labels_of(lists) == expected
    for mark in "|;,":
        joined = [(text, f"{mark} ".join(names)) for text, names in rows]
        table = toy.write_table(tmp_path / "a.csv", joined)
        assert labels_of(table, label_separator=mark) == expected
        with pytest.raises(UserError, match=rf"several labels.*--label-separator '\{mark}'"):
            labels_of(table)
    assert "red, sunny" in load_custom(CustomTask(table, label_type="classes")).task.classes


def test_scores_by_class_and_for_several_labels_are_scikit_learns():
    rng = random.Random(0)
    right, found = rng.choices("abc", k=50), rng.choices("abcd", k=50)
    tally = tally_classes(found, right)
    expected = metrics.classification_report(right, found, output_dict=True, zero_division=0)
    for name, score in tally.class_scores().items():
        ours = score.precision / 100, score.recall / 100, score.f1 / 100, score.count
        assert ours == pytest.approx(tuple(expected[name].values()))
    matrix = [[tally.confusion().get(a, {}).get(b, 0) for b in "abcd"] for a in "abcd"]
    assert matrix == metrics.confusion_matrix(right, found).tolist()
    tables = [[[rng.random() < 0.3 for _ in range(4)] for _ in range(50)] for _ in range(2)]
    sets = [[[n for n, has in enumerate(row) if has] for row in table] for table in tables]
    for average in ("micro", "macro"):
        [score] = find_kind("labels").compute([f"{average}_f1"], *sets).values()
        assert score == pytest.approx(100 * metrics.f1_score(*tables, average=average))


def test_the_lead_over_tfidf_has_a_sign_and_an_interval(tmp_path):
    data = load_custom(CustomTask(toy.write_table(tmp_path / "a.csv", toy.sentences(400))))
    [scored] = (rows.examples for rows in data.scored.values())
    right = [each.label for each in scored]
    same, worse = (
        diagnose(data.task, data.train.examples, scored, answers, False).lead
        for answers in (right, [0] * len(right))
    )
    assert (same.baseline_score, same.points, same.ci) == (100, 0, 0)
    assert worse.points == pytest.approx(-100 * sum(right) / len(right)) and 4 < worse.ci < 25


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet("data")
    for row in (
        ["Reviews"],
        [],
        ["id", "Text ", "label"],
        [1, "Zoë\nsaid", 2],
        [],
        [2, "007", True],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    rows = list(read_table(path, ["text", "label"], skipped=Skipped()))
    assert rows == [(4, ("Zoë\nsaid", "2")), (6, ("007", "TRUE"))]
    assert column_names(path) == ["id", "Text", "label"]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=r"Cannot read .* as a workbook"):
        list(read_table(path, ["text"], skipped=Skipped()))


@pytest.mark.slow
def test_a_model_learns_several_labels(bert, tmp_path):
    rows = [(text, "|".join(names)) for text, names in toy.with_two_labels(200)]
    options = {"data": toy.write_table(tmp_path / "a.csv", rows), "label_separator": "|"}
    options |= toy.THOROUGH | {"epochs": 60}
    done = budgetlm.evaluate(bert, save="model", class_weights=True, **options)
    assert done.tasks["a"].metric == "micro_f1" and done.tasks["a"].score > 90
    [found] = budgetlm.predict("model", "The red sun near the sky .", out="out.csv")
    assert found.label == ["red", "sunny"] and "probability_sunny" in Path("out.csv").read_text()


@pytest.mark.slow
def test_the_end_of_a_long_text_is_read_unless_it_is_cut_and_counted(bert, tmp_path):
    rows = [("near the night " * 6 + text, label) for text, label in toy.sentences(100)]
    options = toy.THOROUGH | {"data": toy.write_table(tmp_path / "a.csv", rows), "max_length": 16}
    whole = budgetlm.evaluate(bert, windows=True, save="whole", **options).tasks["a"]
    cut = budgetlm.evaluate(bert, windows=False, save="cut", **options | {"epochs": 1}).tasks["a"]
    assert whole.score > 90 and (whole.windowed_rows, whole.cut_rows) == (100, 0)
    assert cut.score < 70 and (cut.windowed_rows, cut.cut_rows) == (0, 100)
    [found] = budgetlm.predict("whole", "near the night " * 40 + "The blue sky .")
    assert (found.label, found.cut) == ("1", False) and budgetlm.predict("cut", rows[0][0])[0].cut


@pytest.mark.slow
def test_a_collapse_is_a_failure_with_advice_and_the_next_try_takes_its_place(
    bert, tmp_path, command
):
    rows = [(text, "rare" if label == 2 else "usual") for text, label in toy.sentences(90, 3)]
    table = toy.write_table(tmp_path / "a.csv", rows)
    start = "eval", bert, "--data", table, "--save", "model", "--seeds", 1, "--device", "cpu"
    status, shown, said = command(*start, "--epochs", 1, "--lr", 1e-3)
    assert status == 1 and "collapsed" in said and "--class-weights" in said
    assert "Next:" not in shown and "It is worse than TF-IDF" in shown
    with pytest.raises(UserError, match="collapsed in fine-tuning"):
        budgetlm.export("model", "out")
    more = "--epochs", 10, "--lr", 3e-3, "--class-weights", "--metric", "macro_f1"
    status, shown, _ = command(*start, *more)
    assert status == 0 and "right \\ given" in shown and "0 macro_f1 against 100.0" in shown
    assert budgetlm.predict("model", "The green sky .")[0].label == "rare"
    assert "no metric f2" in command(*start, "--metric", "f2")[2]


@pytest.mark.slow
def test_a_file_of_predictions_keeps_every_row_and_cell(bert, tmp_path):
    table = toy.write_table(tmp_path / "a.csv", toy.sentences(40))
    budgetlm.evaluate(bert, data=table, save="model", **toy.FAST)
    rows = [["007", " a\u200db\r\nc ", "-1.5"], ["x", "", "kept"], ["3", "=1+1", "@me"]]
    new = toy.write_table(tmp_path / "new.csv", rows, ("id", "text", "prediction"))
    assert len(budgetlm.predict("model", data=new, out="out.csv")) == 2
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *written = csv.reader(file)
    assert header == ["line", "id", "text", "input_prediction", "prediction", "probability"]
    guarded = [["007", " a\u200db\nc ", "-1.5"], rows[1], ["3", "'=1+1", "'@me"]]
    assert [row[1:4] for row in written] == guarded
    assert [bool(row[4]) for row in written] == [True, False, True]
    Path("new.jsonl").write_text('{"text": "red", "price": 1.10, "tags": [1, {"a": null}]}')
    budgetlm.predict("model", data="new.jsonl", out="out.jsonl")
    assert '"price": 1.10, "tags": [1, {"a": null}], "texts"' in Path("out.jsonl").read_text()
