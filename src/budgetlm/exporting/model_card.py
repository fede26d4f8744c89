"""The model card. Like a leaderboard entry, it holds no path, user name or host name."""

import re
import shlex

from budgetlm.clock import budget_flag, budget_words
from budgetlm.evaluation.results import read_evaluations
from budgetlm.evaluation.saved import SavedTask
from budgetlm.exporting.written import Written
from budgetlm.io import text
from budgetlm.io.templates import render
from budgetlm.recipe import recipe_hash
from budgetlm.runs import Run
from budgetlm.runs.pretrained import is_adapted

_PUBLIC_SOURCE = re.compile(r"(builtin:|hf://)[\w./@:-]+")


def model_card(
    run: Run, name: str, architecture: str, remote_code: bool, mask: str = "[MASK]"
) -> str:
    config, unfinished = run.config, run.unfinished
    result, sources = None if unfinished else run.result, config.data.public_sources
    # Only the newest of each kind, and no table of the user's own, whose name may be private.
    evaluations = {
        (each.suite, each.protocol.hash, each.data_fingerprint): each
        for each in read_evaluations(run.folder, unfinished)
        if each.suite != "own" and each.average is not None
    }
    sources = [source for source in sources if _PUBLIC_SOURCE.fullmatch(source)]
    return render(
        "budgetlm.exporting",
        "card.md.jinja",
        name=name,
        quoted_name=_quoted(name),
        architecture=architecture,
        remote_code=remote_code,
        recipe=run.recipe,
        recipe_hash=(
            result.recipe_hash if result else recipe_hash(run.recipe.model_dump(mode="json"))
        ),
        config=config,
        length=run.trained_length,
        adapted=is_adapted(run.recipe),
        mask=mask if re.fullmatch(r"[\w<>\[\]|]+", mask) else "[MASK]",
        result=result,
        unfinished=unfinished,
        spent=result or unfinished,
        versions=run.environment.versions,
        budget=budget_words(config.budget_s, config.budget_tokens),
        sources=sources,
        local_text=not sources or len(config.data.sources) > len(sources),
        evaluations=list(evaluations.values()),
        command=_command(run, sources) if result and not result.ended_early else None,
    )


def task_card(task: SavedTask, name: str, written: Written, marks_pieces: bool) -> str:
    return render(
        "budgetlm.exporting",
        "task_card.md.jinja",
        aggregation="first" if marks_pieces else "simple",
        name=name,
        quoted_name=_quoted(name),
        task=task,
        kind=task.kind_name,
        written=written,
    )


def _quoted(name: str) -> str:
    return repr(text.plain(name).replace("`", ""))


def _command(run: Run, sources: list[str]) -> str:
    result, data = run.result, run.config.data
    unit, amount = budget_flag(result.budget_s, result.budget_tokens)
    recipe = [] if is_adapted(run.recipe) else ["--recipe", "recipe.json"]
    words = ["budgetlm", "train", *recipe, f"--{unit}", amount]
    words += ["--seed", str(result.seed), "--device", result.device]
    words += ["--precision", result.precision, "--compile" if result.compiled else "--no-compile"]
    words += ["--devices", str(result.devices)] if result.devices > 1 else []
    if is_adapted(run.recipe):
        words += ["--init", "EARLIER_MODEL", "--set", f"optim.lr={run.recipe.optim.lr:g}"]
    elif result.continued_from:
        words += ["--init", "EARLIER_RUN"]
    named = len(data.sources) <= 1 and all(map(_PUBLIC_SOURCE.fullmatch, data.sources))
    if sources and named and not data.validation and (result.continued_from or not data.tokenizer):
        words += ["--data", *sources]
        words += ["--vocab-size", str(data.vocab_size)] if data.vocab_size else []
        words += ["--text-column", text.plain(data.text_column)] if data.text_column else []
    else:
        words += ["--data", "CORPUS"]
    return shlex.join(words)
