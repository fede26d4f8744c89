"""Files as people save them give the same documents as clean ones, or name what is wrong."""

import csv
import gzip
import io
import json
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgetlm.data.readers import chunks, jsonrows, textfiles
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import find_text
from budgetlm.data.readers.tables import column_names, read_table
from budgetlm.errors import UserError
from data.prose import quick

TEXTS = ['Café, "open"; at last', "NA", "007", "Two\nlines", "Привет 日本語 [MASK]", "null"]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table(delimiter=",", header=("id", "text"), end="\n", texts=TEXTS):
    out = io.StringIO()
    rows = [header, *(row[-len(header) :] for row in enumerate(texts))]
    csv.writer(out, delimiter=delimiter, lineterminator=end).writerows(rows)
    return out.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, column=None, encoding="utf-8"):
    skipped = Skipped()
    found = find_text(str(path), column, encoding, skipped).documents(skipped)
    return ["".join(chunk.text for chunk in document) for document in found], skipped


SAME = {
    "plain.csv": table(),
    "one column.csv": table(header=("text",)),
    "excel [1]*?.CSV": "\ufeff" + table(";", end="\r\n"),
    "old mac.csv": table().replace("\n", "\r"),
    "titled.csv": "sep=;\nMy notes;\n;\n" + table(";", (" ID", "Text ")) + ";\n\n",
    "tabs.tsv": table("\t"),
    "tabs.csv": table("\t"),
    "packed.csv.GZ": gzip.compress(table().encode()),
    "lines.jsonl": JSONL,
    "spaced.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "commas.jsonl": JSONL.replace("\n", ",\n"),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "joined.jsonl.gz": b"".join(gzip.compress(f"\ufeff{r}\n".encode()) for r in JSONL.splitlines()),
    "packed.jsonl.zst": pa.compress(JSONL.encode(), "zstd", asbytes=True),
    "array.json": json.dumps(RECORDS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "lines.json": JSONL.replace('"text"', '"TEXT"'),
    "table.parquet": parquet(Text=[text.replace("\n", "\r\n") for text in TEXTS]),
    "categories.parquet": parquet(text=pa.array(TEXTS).dictionary_encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_documents(tmp_path, name):
    assert read(save(tmp_path / name, SAME[name])) == (TEXTS, Skipped())


def test_a_folder_of_text_files_names_what_it_leaves_out(tmp_path):
    for number, text in enumerate(TEXTS):
        suffix = (".txt", ".MD")[number % 2]
        save(tmp_path / f"é {number}" / f"a{suffix}", f"\ufeff{text}\n".replace("\n", "\r\n"))
    for name in (".git/notes.txt", "__MACOSX/a.txt", "cover.png"):
        save(tmp_path / name, "not ours")
    save(tmp_path / "blank.txt", " \n")
    save(tmp_path / "index.csv", "a,b\n1,2\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    texts, skipped = read(tmp_path)
    assert texts == TEXTS
    assert skipped.count == 3
    assert all(name in str(skipped) for name in ("cover.png", "blank.txt", "index.csv"))


@pytest.mark.slow
def test_a_save_to_disk_folder(tmp_path):
    from datasets import Dataset, DatasetDict

    sizes = {"train": 6, "validation": 2, "test": 1}
    splits = {name: Dataset.from_list(RECORDS[:size]) for name, size in sizes.items()}
    DatasetDict(splits).save_to_disk(tmp_path)
    assert read(tmp_path)[0] == TEXTS
    assert read(tmp_path / "validation") == (TEXTS[:2], Skipped())
    (held_out,) = find_text(str(tmp_path), None, "utf-8", Skipped()).validation_files
    assert held_out.parent.name == "validation"


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.jsonl", '{"text":"a"}\n{"text":\n{"x":1}\n{"text":"\\ud800"}\n"b"', [2, 3, 4]),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,too,wide\n4,\n5,b\n', [3, 4, 5]),
    ],
)
def test_a_broken_row_costs_only_itself_and_is_named(tmp_path, name, content, lines):
    texts, skipped = read(save(tmp_path / name, content))
    assert texts == ["a", "b"]
    assert [example.split(": ")[0] for example in skipped.examples] == [
        f"{tmp_path / name}, line {line}" for line in lines
    ]


def test_stray_quotes_in_a_tsv_do_not_merge_rows(tmp_path):
    path = save(tmp_path / "a.tsv", 'id\ttext\n1\t"one\n2\ttwo\n3\tthree"\n')
    assert read(path)[0] == ['"one', "two", 'three"']


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16", "utf-16-le", "shift_jis"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_another_encoding_is_named_and_then_read(tmp_path, name, encoding):
    text = "Привет, my friend"
    forms = {"a.csv": f'text\n"{text}"\n', "a.jsonl": f'{{"text": "{text}"}}\n'}
    path = save(tmp_path / name, forms.get(name, text).encode(encoding))
    with pytest.raises(UserError, match=f"{name} is not utf-8.*--encoding"):
        read(path)
    assert read(path, encoding=encoding)[0] == [text]


REFUSED = {
    "other.csv": ("id,body\n1,a\n", "'id', 'body'.*--text-column"),
    "other.jsonl": ('{"body": "a"}', "'body'.*--text-column"),
    "twice.csv": ("text,text\na,b\n", "2 columns named"),
    "lists.parquet": (parquet(text=[["a"]]), "holds list"),
    "cut.parquet": (parquet(text=TEXTS)[:-20], "incomplete"),
    "cut.txt.gz": (gzip.compress(JSONL.encode())[:-20], "(Truncated|ZSTD)"),
    "fake.txt.zst": ("plain text", "(Truncated|ZSTD)"),
    "cut.json": (json.dumps(RECORDS)[:-5], "not valid JSON"),
    "deep.jsonl": ('{"text": "a", "x": ' + "[" * 100 + "]" * 100 + "}", "over 100 levels"),
    "deeper.json": ("[" * 100_000, "over 100 levels"),
    "sheet.xlsx": ("PK", "Save it as"),
    "all.tar.gz": ("", "Unpack"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(save(tmp_path / name, content))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    for module in (textfiles, jsonrows):
        monkeypatch.setattr(module, "MAX_RECORD_CHARS", 1000)
    opening = "text\n" if name == "a.csv" else '{"text": "'
    with pytest.raises(UserError, match="longer than 1,000 characters"):
        read(save(tmp_path / name, opening + "word " * 100_000))


cells = st.text(st.sampled_from('ab ,;|"\n\\{[é日'), min_size=1, max_size=12).map("x{}".format)


@quick
@given(st.lists(cells, min_size=1, max_size=8), st.sampled_from(",;\t|"), st.booleans())
def test_what_a_spreadsheet_writes_is_read_back(tmp_path_factory, texts, delimiter, alone):
    header = ("text",) if alone else ("id", "text")
    content = table(delimiter, header, "\r\n", texts)
    path = save(tmp_path_factory.mktemp("csv") / "a.csv", content)
    assert [row.cells[0] for row in read_table(path, ["text"], skipped=Skipped())] == texts
    assert alone or column_names(path) == list(header)


@quick
@given(st.lists(cells | st.integers(), max_size=8), st.integers(1, 30))
def test_a_json_array_is_read_wherever_its_blocks_end(tmp_path_factory, values, size):
    content = json.dumps([{"text": value, "more": [True, None]} for value in values])
    path = save(tmp_path_factory.mktemp("json") / "a.json", content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonrows, "read_blocks", lambda *file: textfiles.read_blocks(*file, size))
        rows = list(read_table(path, ["text"], skipped=Skipped()))
    assert [row.cells[0] for row in rows] == list(map(str, values))


@quick
@given(st.text("ab \n日", max_size=120), st.lists(st.integers(0, 120), max_size=8))
def test_chunks_lose_nothing_and_ignore_where_blocks_end(text, ends):
    reads = [text[start:end] for start, end in pairwise([0, *sorted(ends), len(text)])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_CHARS", 8)
        pieces = list(chunks.cut(reads))
        assert pieces == list(chunks.cut([text]))
    assert "".join(pieces) == text.strip()
    assert all(0 < len(piece) <= 8 for piece in pieces)
