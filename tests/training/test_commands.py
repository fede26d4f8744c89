import json
import shutil
import subprocess
import sys

import pytest

import budgetlm
from budgetlm.runs.inference import _with_masks
from evaluation import toy
from tiny import TINY, set_flags, write_text_files
from tiny_training import interrupted


def test_help_imports_nothing_heavy():
    code = "import sys, budgetlm.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "numpy", "pydantic", "lightning", "pyarrow"} & set(loaded.stdout.split())


@pytest.mark.slow
def test_a_letter_that_the_terminal_lacks_is_escaped(tmp_path, monkeypatch):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('extends = "vanilla"\ndescription = "Zoë"\n', encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    shown = subprocess.check_output([sys.executable, "-m", "budgetlm", "recipes", recipe])
    assert rb'description = "Zo\xeb"' in shown


def test_train_shows_the_plan_then_progress_then_what_to_type(command, tiny_corpus, tmp_path):
    out = tmp_path / "my run"
    flags = ["--tokens", 2000, "--data", tiny_corpus, "--out", out, "--device", "cpu"]
    status, summary, shown = command("train", *flags, *set_flags(TINY))
    assert status == 0 and shown.index("depth 2, width 32") < shown.index("100%")
    assert "Validation loss" in summary and f"Next: budgetlm fill '{out}'" in summary


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--hours", "0"], "--hours 0 is no budget"),
        (["--seconds", "9", "--set", "model.widht=8"], "Did you mean width?"),
        (["--seconds", "9", "--data", "absent"], "absent does not exist"),
        (["--seconds", "9", "--data", "empty.txt"], "corpus is empty"),
        (["--seconds", "9", "--data", "small.txt"], "too small"),
        (["--seconds", "9", "--data", "table.csv", "--text-column", "bodi"], "body"),
        (["--seconds", "9", "--job-seconds", "9", "--job-hours", "1"], "not both"),
    ],
)
def test_a_mistake_gets_a_short_message(command, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    for name, text in {"empty.txt": "", "small.txt": "Hi.", "table.csv": "id,body\n1,Hi\n"}.items():
        (tmp_path / name).write_text(text)
    status, out, err = command("train", "--json", *flags)
    assert (status, out) == (2, "") and words in err.partition("Error: ")[2]
    assert len(err.splitlines()) < 7 and not list(tmp_path.glob("runs/*"))


def test_loss_on_the_runs_corpus_is_its_validation_loss(command, tiny_run, tiny_corpus):
    _, out, _ = command("loss", tiny_run, "--data", tiny_corpus, "--json")
    assert json.loads(out)["loss"] == pytest.approx(budgetlm.load_run(tiny_run).result.val_loss)


def test_loss_does_not_depend_on_the_batch_size(tiny_run, tmp_path):
    text = write_text_files(tmp_path / "text", documents=3, seed=1)
    one, many = (budgetlm.loss(tiny_run, text, batch_size=size) for size in (1, 7))
    assert one.loss == pytest.approx(many.loss, rel=1e-5)
    assert one.masked_tokens == many.masked_tokens > 200


def test_loss_scores_text_shorter_than_a_sequence(tiny_run, tmp_path):
    (tmp_path / "short.txt").write_text("The red apple is near the blue sky.")
    assert budgetlm.loss(tiny_run, tmp_path / "short.txt").masked_tokens == 2


def test_fill_uses_the_context(command, tiny_run):
    _, out, _ = command("fill", tiny_run, "The red [MASK] is near the blue [MASK].", "--json")
    filled = json.loads(out)
    assert filled["text"] == "The red apple is near the blue sky."
    assert [len(guesses) for guesses in filled["predictions"]] == [5, 5]


@pytest.mark.parametrize("after", [".", " is near", "'s", ", 12", "7 apples", "日本", "\n[SEP]"])
def test_text_after_a_mask_is_tokenised_as_after_a_word(tiny_run, after):
    tokenizer = budgetlm.load_run(tiny_run).tokenizer
    _, mask, *ids, _ = _with_masks(tokenizer).encode(f"[MASK]{after}").ids
    assert mask == tokenizer.token_to_id("[MASK]") and tokenizer.decode(ids) == after


def test_runs_that_cannot_be_used_say_why(command, tiny_run, tiny_corpus, tmp_path):
    interrupted(tiny_corpus, tmp_path / "stopped")
    shutil.rmtree(tmp_path / "stopped" / "checkpoints")
    damaged = shutil.copytree(tiny_run, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"")
    shutil.rmtree(damaged / "checkpoints")
    for run, text, words in [
        (tmp_path / "absent", "[MASK]", "not a run"),
        (tmp_path / "stopped", "[MASK]", "budgetlm resume"),
        (damaged, "[MASK]", "damaged"),
        (tiny_run, "No gap.", "no [MASK]"),
        (tiny_run, "[MASK] " * 500, "Shorten it"),
    ]:
        status, _, err = command("fill", run, text)
        assert status == 2 and words in err


@pytest.mark.slow
def test_train_goes_on_to_glue_and_checks_its_data_first(command, tiny_corpus, tmp_path):
    flags = ["--tokens", 2000, "--data", tiny_corpus, "--out", tmp_path / "run", *set_flags(TINY)]
    flags += ["--device", "cpu", "--eval", "--eval-data", tmp_path, "--json"]
    status, _, message = command("train", *flags)
    assert status == 2 and "Point --eval-data at" in message and not (tmp_path / "run").exists()
    toy.write_glue(tmp_path)
    status, printed, _ = command("train", *flags)
    result = json.loads(printed)
    assert (status, result["evaluation"]["model"]["run_id"]) == (0, result["run_id"])
    assert result["evaluation"]["average"] is not None


def test_the_shell_completes_commands_and_flags(command, monkeypatch):
    monkeypatch.setenv("_BUDGETLM_COMPLETE", "complete_bash")
    for typed, offered in [("budgetlm exp", "export"), ("budgetlm train --hou", "--hours")]:
        monkeypatch.setenv("COMP_WORDS", typed)
        monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
        assert command()[1].split() == [offered]


def test_every_public_name_is_there():
    assert all(callable(getattr(budgetlm, name)) for name in budgetlm.__all__ if name[0] != "_")
