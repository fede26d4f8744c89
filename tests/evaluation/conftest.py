import logging
import shutil

import pytest

from evaluation import toy


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    """Results go to the working folder by default, and `caplog` needs the log to propagate."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("budgetlm")
    monkeypatch.setattr(log, "propagate", True)
    monkeypatch.setattr(log, "handlers", [])


@pytest.fixture(scope="session")
def glue(tmp_path_factory):
    return toy.write_glue(tmp_path_factory.mktemp("glue"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return toy.write_small(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return toy.save_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")
