"""Programs written against the release f98aab8 keep working.

The files in `f98aab8/` are never edited: if one fails, mend the library. `pooling.*` and
`own_trainer.py` are the examples in that release's docs, and `surface.json` is what `surface.py`
printed there.
"""

import hashlib
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import budgetlm
from budgetlm.model.compile import compile_model
from installed import install
from tiny import STEP_TOKENS, TINY, FakeTime

RELEASE = Path(__file__).with_name("f98aab8")
STORED = Path(__file__).parents[1] / "formats" / "stored"


def test_the_files_are_unedited():
    files = sorted(path for path in RELEASE.iterdir() if path.is_file())
    text = "".join(path.read_text(encoding="utf-8") for path in files)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "d50ec834120cf6ca"


def test_no_function_argument_flag_or_key_is_gone():
    promised = json.loads((RELEASE / "surface.json").read_text())
    assert set(promised) - set(runpy.run_path(str(RELEASE / "surface.py"))["surface"]()) == set()


@pytest.mark.slow
def test_the_public_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    runpy.run_path(str(RELEASE / "public_calls.py"))
    assert Path("exported/config.json").is_file()


def test_the_callbacks_in_a_trainer_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("budgetlm.clock.Clock.__init__.__defaults__", (FakeTime(tick=1.0),))
    assert runpy.run_path(str(RELEASE / "own_trainer.py"))["budget"].spent
    assert list(Path("checkpoints").glob("*.ckpt"))


@pytest.mark.slow
def test_the_plug_in_trains_compiles_and_exports(tiny_corpus, tmp_path):
    from transformers import AutoModel

    with install(tmp_path / "site", RELEASE / "pooling.py", "mixer", pooling="Pooling"):
        options = {"overrides": TINY, "data": tiny_corpus, "device": "cpu", "out": tmp_path / "run"}
        budgetlm.train(tokens=10 * STEP_TOKENS, recipe=RELEASE / "pooling.toml", **options)
        budgetlm.export(tmp_path / "run", tmp_path / "out")
        model, ids = budgetlm.load_run(tmp_path / "run").load_model(), torch.randint(4, 99, (1, 9))
        mask, expected = torch.arange(9)[None] < 6, model.encoder(ids[:, :6])
        compile_model(model, backend="eager")
        assert_close(model.encoder(ids, mask)[:, :6], expected)
    exported = AutoModel.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert_close(exported(ids, mask.long())[0][:, :6], expected)
