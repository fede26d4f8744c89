"""The docs' commands and examples, run on tiny models and made-up data."""

import re
import subprocess
from pathlib import Path

import pytest
import typer

import budgetlm
from budgetlm.callbacks import budget
from budgetlm.cli import app
from budgetlm.evaluation import api as evaluation
from budgetlm.planning import doctor, probes
from budgetlm.recipe.files import merge, override_table
from budgetlm.training import api as training
from evaluation import toy
from tiny import TINY, FakeTime, write_text_files

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("leaderboard/*.md")]
# The shell expands each block. Only budgetlm's arguments are kept, and no other program runs.
RECORDER = """
PATH=/nowhere
command_not_found_handle() { :; }
source() { :; }
.() { :; }
budgetlm() { printf '%s\\0' "$@"; printf '\\n'; }
"""


def blocks(page):
    found = re.findall(r"^( *)```(\w+)\n(.*?)^\1```", page.read_text(), re.M | re.S)
    return [(kind, re.sub(f"^{indent}", "", code, flags=re.M)) for indent, kind, code in found]


def commands(code):
    shown = subprocess.run(["bash", "-c", RECORDER + code], capture_output=True, text=True)
    assert not shown.stderr, code
    return [line.split("\0")[:-1] for line in shown.stdout.splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_have_real_flags_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in (w for kind, code in blocks(page) if kind == "sh" for w in commands(code)):
        found = typer.main.get_command(app)
        while hasattr(found, "commands"):
            found = found.commands[words.pop(0)]
        found.make_context("budgetlm", words)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        titles = re.findall(r"^#+ (.+)", text.lower(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


@pytest.fixture
def small(tiny_corpus, tmp_path, monkeypatch):
    """Budgets, models and downloads shrink. Everything else is as the page says."""
    monkeypatch.chdir(tmp_path)
    write_text_files(tmp_path / "notes", seed=1)
    toy.write_table(tmp_path / "reviews.csv", toy.sentences(60))
    (tmp_path / "leaderboard" / "results").mkdir(parents=True)
    glue, train, load_task = toy.write_glue(tmp_path / "glue"), training.train, evaluation.load_task

    def small_train(**options):
        options |= {"hours": None, "minutes": None, "tokens": 2560, "device": "cpu"}
        if not options.get("init"):
            table = merge(override_table(TINY), override_table(options.get("overrides")))
            options["overrides"] = table | {"model": table["model"] | {"length": 64}}
            if options.get("data") in (None, ["builtin:sotu"]):
                options |= {"data": tiny_corpus, "tokenizer": None}
        return train(**options)

    monkeypatch.setattr(training, "train", small_train)
    monkeypatch.setattr(
        evaluation, "load_task", lambda s, t, _, *rest: load_task(s, t, glue, *rest)
    )
    monkeypatch.setattr(probes, "tokens_per_s", lambda recipe, hardware: 1000.0)
    monkeypatch.setattr(doctor, "doctor", lambda hours: doctor.Diagnosis(ok=True, checks=[]))


def follow(page, command):
    for kind, code in blocks(ROOT / page):
        if kind == "toml":
            Path("my-idea.toml").write_text(code)
        elif kind == "python":
            exec(code, {"__name__": "page"})
        for words in commands(code) if kind == "sh" else []:
            status, _, message = command(*words)
            assert status == 0, (words, message)


def test_a_day_on_one_gpu(small, command):
    follow("docs/guides/day.md", command)
    assert budgetlm.load_run("runs/longer").result.continued_from
    assert "| Average |" in Path("models/day/README.md").read_text()


def test_your_own_text_and_task(small, command):
    follow("docs/guides/own-text.md", command)
    assert len(Path("labelled.csv").read_text().splitlines()) == 61


def test_submitting_a_recipe(small, command):
    follow("CONTRIBUTING.md", command)
    assert len(list(Path("leaderboard/results").iterdir())) == 6


def test_export(small, command):
    budgetlm.train(out="runs/day")
    follow("docs/export.md", command)
    assert Path("models/day-onnx/onnx/model.onnx").exists()


def test_planning(small, command):
    follow("docs/planning.md", command)


def test_the_example_study(small, command):
    [study] = [code for kind, code in blocks(ROOT / "docs/studies.md") if kind == "toml"]
    Path("study.toml").write_text(study)
    status, _, message = command("sweep", "study.toml", "--dry-run")
    assert status == 0 and "6 recipes x 2 budgets x 3 seeds" in message


def test_python(small, command, monkeypatch):
    clock = budget.Clock
    monkeypatch.setattr(budget, "Clock", lambda limit, *rest: clock(limit, FakeTime(tick=0.1)))
    follow("docs/python.md", command)
    assert budgetlm.load_run("runs/deep").recipe.model.depth == 3
    assert list(Path("checkpoints").glob("*.ckpt"))
