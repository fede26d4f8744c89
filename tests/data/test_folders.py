"""Which files of a folder are read, and what each source gives."""

import json
import shlex
import shutil

import pytest

import budgetlm
from budgetlm import UserError
from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.sources import find_text
from tiny import STEP_TOKENS, write_text_files
from tiny_training import train


@pytest.fixture
def code(tmp_path):
    """Thirty source files, and one page of documentation."""
    folder = write_text_files(tmp_path / "code" / "src", documents=31).parent
    (folder / "src/0.txt").rename(folder / "index.rst")
    for path in list(folder.glob("src/*.txt")):
        path.rename(path.with_suffix(".py"))
    (folder / "logo.png").write_bytes(b"\x89PNG\0\0")
    return folder


def names(folder, *include):
    return [path.name for path in find_text(str(folder), None, "utf-8", Skipped(), include).files]


def test_skipping_most_stops_and_the_advice_works(code, tmp_path, command):
    status, _, err = command("prepare", code, "--out", tmp_path / "out")
    assert status == 2 and "30 files (30 *.py), against 1" in err
    assert not (tmp_path / "out").exists()
    with_them, without = (shlex.split(line.split(": ")[1]) for line in err.splitlines()[1:])
    _, out, _ = command("prepare", code, "--out", tmp_path / "out", "--json", *with_them)
    assert (json.loads(out)["documents"], json.loads(out)["skipped"]) == (31, 1)
    assert without == ["--include", "*.rst"] and names(code, "*.rst") == ["index.rst"]


def test_patterns(code):
    assert len(names(code, "*.PY")) == 30 and len(names(code, "*")) == 31
    assert names(code, "./src/3?.py", "index.*") == ["index.rst", "30.py"]
    with pytest.raises(UserError, match=r"No text file in .* matches --include \*\.rs"):
        names(code, "*.rs")


def test_pictures_and_small_strays_do_not_stop_it_but_documents_do(tmp_path):
    folder = write_text_files(tmp_path / "notes", documents=1)
    for number in range(3):
        (folder / f"{number}.jpg").write_bytes(bytes(10_000))
        (folder / f"{number}.cfg").write_text("a = 1")
    assert names(folder) == ["0.txt"]
    for path in list(folder.glob("*.jpg")):
        path.rename(path.with_suffix(".pdf"))
    with pytest.raises(UserError, match=r"Save documents and spreadsheets as \.txt"):
        names(folder)


def test_our_own_folders_are_never_text(tiny_run, tmp_path):
    folder = write_text_files(tmp_path / "notes", documents=1)
    (shutil.copytree(tiny_run, folder / "runs" / "old") / "README.md").write_text("A card.")
    assert names(folder) == names(folder, "*") == ["0.txt"]
    with pytest.raises(UserError, match="holds a run or a model"):
        names(folder / "runs" / "old")


def test_a_folder_is_one_source_with_its_own_count(tmp_path, command):
    large, small = (write_text_files(tmp_path / f"{n}", n, seed=n) for n in (40, 10))
    held_out = write_text_files(tmp_path / "held", 2)
    options = "--validation", held_out, "--vocab-size", 400, "--weight", 1, "--weight", 2
    _, out, _ = command("prepare", large, small, "--out", tmp_path / "out", *options)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    document = 60 * 9 + 2  # each word is one token
    assert manifest["source_tokens"] == [40 * document, 2 * 10 * document]
    assert sum(manifest["source_tokens"]) == manifest["train_tokens"] and f"33%  {small}" in out


def test_a_run_remembers_its_patterns(code, tmp_path, monkeypatch):
    monkeypatch.setenv("BUDGETLM_CACHE", str(tmp_path / "cache"))
    options = {"include": "*.py", "vocab_size": 400, "tokens": 3 * STEP_TOKENS}
    train(code, tmp_path / "run", job_seconds=1e-3, **options)
    shutil.rmtree(tmp_path / "cache")
    assert budgetlm.resume(tmp_path / "run").status == "finished"
    assert budgetlm.loss(tmp_path / "run", code, include="*.rst").masked_tokens > 0
