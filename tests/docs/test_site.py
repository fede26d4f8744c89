"""The hooks that generate the site's references and translate its links."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import budgetlm
from budgetlm.runtime.trials import Outcome

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def generated():
    fill = runpy.run_path(str(ROOT / "docs/hooks/references.py"))["on_page_markdown"]
    return lambda name: fill(f"<!-- generated: {name} -->")


def section(markdown, heading):
    return markdown.split(f"# {heading}", 1)[1].split("\n#", 1)[0]


def table_lines(markdown):
    return [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("| `")]


def test_every_option_has_its_default_and_a_meaning(generated):
    page = generated("commands")
    train = {cells[0].split()[0]: cells for cells in table_lines(section(page, "budgetlm train"))}
    assert train["`--seed"][1] == "`0`" and train["`--hours"][1] == ""
    assert "--base" in section(page, "budgetlm leaderboard verify")
    assert [name for name, _, meaning in table_lines(page) if not meaning] == []


@pytest.mark.slow
def test_every_recipe_key_has_its_default_and_a_meaning(generated):
    page = generated("recipe_keys")
    muon = {cells[0]: cells[2] for cells in table_lines(section(page, 'kind = "muon"'))}
    assert muon["`momentum`"] == "`0.95`" and "`lr`" not in muon
    assert "| `lr` | number >&nbsp;0 | automatic |" in section(page, "optim ")
    assert "arXiv:1706.03762" in section(page, 'kind = "attention"')
    assert [name for name, *_, meaning in table_lines(page) if not meaning] == []


@pytest.mark.slow
def test_the_result_fields_are_those_of_the_json(generated, tiny_run):
    listed = [name.strip("`") for name, *_ in table_lines(section(generated("outputs"), "Result "))]
    result = budgetlm.load_run(tiny_run).result
    optional = {"trials": [Outcome(path="--compile", verdict="slower")], "ended_early": True}
    optional |= {"long_val_loss": 1.0, "long_steps": 1, "parent_val_loss": 1.0, "moved_to": "a"}
    assert listed == list(result.model_copy(update=optional).model_dump())


@pytest.mark.parametrize(
    ("page", "written", "translated"),
    [
        ("README.md", "[a](docs/guides/day.md#2-train)", "[a](guides/day.md#2-train)"),
        ("results/speed.md", "[a](../../README.md) [b](#c)", "[a](../README.md) [b](#c)"),
        ("guides/day.md", "[a](../../leaderboard/README.md)", "[a](../leaderboard/index.html)"),
        ("leaderboard/RULES.md", "[a](../docs/extending.md)", "[a](../extending.md)"),
        ("README.md", "[a](https://example.org/docs/a)", "[a](https://example.org/docs/a)"),
        ("README.md", "```\nf[0](docs/a)\n```", "```\nf[0](docs/a)\n```"),
    ],
)
def test_links_are_translated_from_the_repository_to_the_site(page, written, translated):
    hook = runpy.run_path(str(ROOT / "docs/hooks/outside_pages.py"))
    assert hook["with_site_links"](written, page) == translated


@pytest.mark.slow
def test_the_site_builds_and_loads_nothing_from_elsewhere(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert (tmp_path / "leaderboard" / "index.html").is_file()
    api = (tmp_path / "reference" / "api.html").read_text(encoding="utf-8")
    public = [name for name in budgetlm.__all__ if not name.startswith("_")]
    assert [name for name in public if f'id="budgetlm.{name}"' not in api] == []
    for page in tmp_path.rglob("*.html"):
        html = page.read_text(encoding="utf-8")
        assert not re.findall(r'<(?:link|script|img)[^>]+(?:href|src)="(?:https?:)?//.*', html)
