import shutil
from pathlib import Path

import pytest

import budgetlm
from evaluation import toy
from tiny_training import interrupted, train

FAST = {"seeds": 1, "epochs": 2, "lr": 5e-3, "device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="session")
def _made(tiny_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    corpus = shutil.copytree(tiny_corpus, folder / "corpus")
    train(corpus, folder / "run", snapshots=0.5, checkpoint_seconds=1e-9)
    interrupted(corpus, folder / "stopped", seed=7, checkpoint_seconds=1e-9)
    rows = [(text, ("warm", "cold")[label]) for text, label in toy.sentences(120)]
    table = toy.write_table(folder / "table.csv", rows)
    budgetlm.evaluate(folder / "run", data=table, save=folder / "model", **FAST)
    shutil.copytree(tiny_corpus.with_name("text"), folder / "text")
    shutil.copytree(Path(__file__).parents[1] / "formats" / "stored", folder / "old")
    return folder


@pytest.fixture
def here(_made, tmp_path, monkeypatch):
    """A working directory with one of everything that we store, and the release's in `old`."""
    folder = shutil.copytree(_made, tmp_path / "here")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def cases(shared_data):
    return shared_data.with_name("cases")
