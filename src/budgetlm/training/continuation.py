"""`train --init`: a new run that starts from another one's weights."""

import shlex
from pathlib import Path
from typing import Any

from budgetlm.clock import Budget
from budgetlm.data.config import DataConfig
from budgetlm.data.corpus import Corpus
from budgetlm.data.manifest import is_prepared
from budgetlm.data.readers.hub import is_hub
from budgetlm.data.readers.sources import EMBEDDED
from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.errors import UserError
from budgetlm.recipe import Recipe
from budgetlm.recipe.files import Overrides, RecipeSource, Table, load_table, merge, override_table
from budgetlm.runs import Run, load_run
from budgetlm.training.data_source import find_corpus

EQUAL_EXTENSION_RATE = 0.8
"""The share of the earlier peak rate for an extension as long as the earlier run. It follows the
square root of the extension's length, which is a guess: only a length of a quarter was tuned."""
EXTENSION_SCHEDULE = {"warmup": 0.05, "decay": 0.95, "start": 0.0}


def open_earlier(init: str | Path, vocab_size: int | None, tokenizer: str | Path | None) -> Run:
    """Open the run that `--init` names, and check that it has usable weights."""
    if vocab_size is not None or tokenizer is not None:
        raise UserError("--init keeps its run's tokenizer. Leave out --vocab-size and --tokenizer.")
    earlier = load_run(init)
    earlier.load_model()  # refuses a diverged or damaged run
    return earlier


def continued_table(earlier: Run, recipe: RecipeSource | None, overrides: Overrides) -> Table:
    """Return a recipe for the earlier run's model, trained as `recipe` says or else as before."""
    table = load_table(earlier.folder if recipe is None else recipe)
    table["model"] = earlier.recipe.model.model_dump(mode="json", exclude={"causal"})
    return merge(table, override_table(overrides))


def extension_table(earlier: Run, table: Table, overrides: Overrides, budget: Budget) -> Table:
    """Lower the rate for more training on the same text, where `overrides` leave it open.

    At the earlier peak, a short extension spends itself on undoing the earlier decay.
    """
    spent, given = earlier.unfinished or earlier.result, override_table(overrides)
    length = (
        budget.tokens / spent.tokens if budget.tokens else (budget.seconds or 0) / spent.train_s
    )
    rate = earlier.recipe.optim.lr * min(1.0, EQUAL_EXTENSION_RATE * length**0.5)
    changes: Table = {} if "schedule" in given else {"schedule": EXTENSION_SCHEDULE}
    if not {"kind", "lr"} & set(given.get("optim", {})):
        changes["optim"] = {"lr": float(f"{rate:.2g}")}
    return merge(table, changes)


def check_fits(earlier: Run, recipe: Recipe) -> None:
    """Refuse a recipe whose model cannot take the earlier run's weights."""
    was = earlier.recipe.model
    free = {"causal", "dropout", "vocab_size"} | ({"length"} if was.max_length is None else set())
    for key, value in recipe.model:
        if key not in free and value != getattr(was, key):
            raise UserError(f"--init keeps its run's layers, so model.{key} cannot be set.")
    # Some layers have other weights when they read one way only.
    before, after = (
        each.objective.empty_model(each.model).state_dict().keys()
        for each in (earlier.recipe, recipe)
    )
    if before != after:
        raise UserError(
            f"This model has other layers under the {recipe.objective.kind} objective, so --init "
            "cannot keep them. Keep the run's objective."
        )


def continued_data(earlier: Run, data: DataConfig) -> DataConfig:
    """Use the earlier tokenizer. With no new text, use the earlier corpus, or more of a Hub's."""
    was = earlier.config.data
    changes: dict[str, Any] = {"tokenizer": str(earlier.folder)}
    if data.sources:
        _require_same_tokenizer(earlier, data.sources)
    elif all(name == EMBEDDED or is_hub(name) for name in was.sources):
        changes |= was.model_dump(include={"sources", "validation", "text_column"})
        changes["tokens_wanted"] = (data.tokens_wanted or 0) + (was.tokens_wanted or 0)
    else:
        changes["sources"] = [str(find_corpus(earlier, None).folder)]
    return data.model_copy(update=changes)


def first_index(earlier: Run, corpus: Corpus, recipe: Recipe) -> int:
    """Return where the stream begins. On the same corpus, that is where the earlier run ended."""
    if corpus.fingerprint != earlier.config.data.fingerprint:
        return 0
    tokens = (earlier.unfinished or earlier.result).tokens
    return (earlier.config.first_row * earlier.recipe.model.length + tokens) // recipe.model.length


def known_loss(earlier: Run, corpus: Corpus, recipe: Recipe) -> float | None:
    """Return the earlier run's validation loss, if the new run's is measured in the same way."""
    was, now = ((r.objective.kind, r.validation_length) for r in (earlier.recipe, recipe))
    if earlier.unfinished or was != now or corpus.fingerprint != earlier.config.data.fingerprint:
        return None
    return earlier.result.val_loss


def _require_same_tokenizer(earlier: Run, names: list[str]) -> None:
    for folder in (Path(name).expanduser() for name in names if name):
        if is_prepared(folder) and load_tokenizer(folder).to_str() != earlier.tokenizer.to_str():
            raise UserError(
                f"{folder} was prepared with another tokenizer than the run's. Give the text "
                f"itself, or prepare it with --tokenizer {shlex.quote(str(earlier.folder))}"
            )
