"""Every reader accounts for every row of its input: it is used, or it is named."""

import csv
import io
import json
import re

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgetlm.data.readers import skipped as tally
from budgetlm.data.readers.tables import Skipped, read_table, read_whole
from budgetlm.evaluation.tasks.conll import read_conll

quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)
SLIPS = ['"', '""', ",", ";", "\t", " ", "\\", "'", '15"', "{", "é"]
slipped = st.lists(st.sampled_from(SLIPS), max_size=2).map("".join)
careless = st.lists(st.tuples(slipped, slipped), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "NAMED", 1000)
        yield tmp_path_factory.mktemp("rows")


def named_lines(skipped):
    spans = re.findall(r", lines? (\d+)(?: to (\d+))?:", "".join(skipped.examples + skipped.doubts))
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


@pytest.mark.parametrize(("suffix", "mark"), [(".csv", ","), (".csv", ";"), (".tsv", "\t")])
@pytest.mark.parametrize("order", [1, -1])
@quickly
@given(careless)
def test_a_table_that_a_script_wrote_without_quoting(folder, suffix, mark, order, slips):
    rows = [("text", "label"), *((f"{a}row {n}{b}", "good") for n, (a, b) in enumerate(slips))]
    path = folder / f"table{suffix}"
    path.write_text("".join(mark.join(row[::order]) + "\n" for row in rows), encoding="utf-8")
    used = read_table(path, ["text", "label"], skipped=(skipped := Skipped()))
    assert {row.line for row in used} | named_lines(skipped) == set(range(2, len(rows) + 1))
    used = read_whole(path, ["text"], skipped=(skipped := Skipped())).rows
    assert {line for line, _ in used} | named_lines(skipped) == set(range(2, len(rows) + 1))


prose = st.lists(st.sampled_from(["Well, yes", "no", ", ", "\n", '"', "\n\n"]), max_size=4)


@quickly
@given(st.lists(prose.map("".join), min_size=1, max_size=6))
def test_a_table_of_prose_that_is_quoted_properly_is_read_without_a_word(folder, texts):
    rows = [(f"row {text}.", "good") for text in texts]
    csv.writer(text := io.StringIO()).writerows([("text", "label"), *rows])
    (path := folder / "proper.csv").write_text(text.getvalue(), newline="")
    used = read_table(path, ["text", "label"], skipped=(skipped := Skipped()))
    assert [row.cells for row in used] == rows and skipped == Skipped()


values = st.sampled_from(["a", "", None, 1.5, True, [1], {"a": 1}, "\ud800"])
records = st.one_of(values, st.dictionaries(st.sampled_from(["text", "Text", "label"]), values))


@quickly
@given(st.lists(st.tuples(records, slipped), max_size=8))
def test_json_lines(folder, lines):
    text = '{"text": "a", "label": 1}\n' + "".join(f"{json.dumps(r)}{s}\n" for r, s in lines)
    (path := folder / "rows.jsonl").write_text(text, encoding="utf-8")
    skipped = Skipped()
    used = [row.line for row in read_table(path, ["text", "label"], skipped=skipped)]
    assert sorted([*used, *named_lines(skipped)]) == list(range(1, len(lines) + 2))


@quickly
@given(st.lists(records, max_size=8))
def test_a_json_array(folder, items):
    (path := folder / "rows.json").write_text(json.dumps([{"text": "a"}, *items], indent=1))
    used = list(read_table(path, ["text"], skipped=(skipped := Skipped())))
    assert len(used) + skipped.count == len(items) + 1


@settings(quickly, max_examples=25)
@given(st.lists(st.sampled_from(["a", "", None, "NA", "text"]), min_size=1, max_size=8))
def test_parquet_and_workbooks(folder, texts):
    pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), folder / "rows.parquet")
    book = openpyxl.Workbook()
    for row in [("text", "label"), *((text, "good") for text in texts)]:
        book.active.append(row)
    book.save(folder / "rows.xlsx")
    for name in "rows.parquet", "rows.xlsx":
        used = read_table(folder / name, ["text"], skipped=Skipped())
        assert [row.cells[0] for row in used] == [text or "" for text in texts]


words = st.sampled_from(["sky O", "Ann B-PER", "#tag O", "# O", "sky", "New York B-LOC", "#tag"])


@quickly
@given(st.lists(st.lists(words, min_size=1, max_size=3), max_size=5))
def test_conll(folder, sentences):
    sentences = [["The O", "Ann B-PER"] * 40, *(["A O", *lines] for lines in sentences)]
    (path := folder / "words.conll").write_text("\n\n".join(map("\n".join, sentences)))
    used = read_conll(path, None, "utf-8", skipped := Skipped())
    whole = [lines for lines in sentences if all(line.count(" ") == 1 for line in lines)]
    assert [list(map(" ".join, zip(s.words, s.tags, strict=True))) for s in used] == whole
    assert skipped.count == len(sentences) - len(whole)


def test_rows_above_a_header_and_on_another_sheet_are_named(tmp_path):
    (path := tmp_path / "sorted.csv").write_text("a,good\nb,bad\ntext,label\nz,bad\n")
    assert len(list(read_table(path, ["text", "label"], skipped=(skipped := Skipped())))) == 1
    assert named_lines(skipped) == {1, 2}
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet("May"):
        sheet.append(["text"])
        sheet.append(["a"])
    book.save(path := tmp_path / "months.xlsx")
    assert len(list(read_table(path, ["text"], skipped=(skipped := Skipped())))) == 1
    assert "'May'" in skipped.doubts[0]


def test_every_command_names_the_lines_that_stray_quotes_joined(here, command):
    lines = [f"review {n} {'of the shop ' * 40},{('good', 'bad')[n % 2]}" for n in range(40)]
    lines[4], lines[29] = '"Best purchase ever,good', 'the screen is only 15",bad'
    (here / "quotes.csv").write_text("\n".join(["text,label", *lines]))
    prepare = ["prepare", "quotes.csv", "text", "--out", "new", "--vocab-size", 300]
    for words in (
        ["eval", "run", "--data", "quotes.csv", "--seeds", 1, "--epochs", 1],
        ["predict", "model", "--data", "quotes.csv"],
        ["loss", "run", "--data", "quotes.csv"],
        prepare,
        prepare,  # which is now finished
    ):
        code, _, err = command(*words)
        assert code in (0, 1) and err.count("quotes.csv, lines 6 to 31") == 1, words
