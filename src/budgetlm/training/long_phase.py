"""The last share of a budget, which a recipe may spend on longer sequences."""

import logging

from budgetlm.clock import Budget
from budgetlm.data.corpus import Corpus
from budgetlm.errors import UserError
from budgetlm.io.text import duration
from budgetlm.recipe import Recipe
from budgetlm.runs.schema import Paths, Pins
from budgetlm.runtime.memory import is_out_of_memory
from budgetlm.training.calibration import seconds_per_sequence
from budgetlm.training.paths import PathSwitch

log = logging.getLogger(__name__)

FEWEST_LONG_STEPS = 3
_FIX = "Give more time, raise batch.long_share, or lower model.long_length."


def long_paths(paths: Paths, pins: Pins) -> Paths:
    """Drop a choice of unfused attention, which was timed on short sequences."""
    chosen = paths.attention == "unfused" and pins.attention is None
    return paths.model_copy(update={"attention": "default"}) if chosen else paths


def rehearse(switch: PathSwitch, paths: Paths) -> float:
    """Time a long sequence before the clock starts, so that the phase cannot fail hours later."""
    step = switch.step
    step.use_long_sequences(True)
    try:
        micro = switch.micro(paths)
        with switch.using(paths):
            return seconds_per_sequence(step, 1 if micro == 1 else 2)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"Sequences of {step.recipe.model.length:,} tokens do not fit in the memory of "
            f"{step.hardware.name}. Lower model.long_length, or shrink the model."
        ) from None
    finally:
        step.use_long_sequences(False)


def check_long_seconds(recipe: Recipe, budget_s: float, sequence_s: float) -> None:
    """Refuse a long phase that has no time for a few steps."""
    phase_s, step_s = recipe.batch.long_share * budget_s, sequence_s * recipe.long_phase.batch.size
    if phase_s < FEWEST_LONG_STEPS * step_s:
        raise UserError(
            f"The long phase is too short: it has {duration(phase_s)}, and one of its steps takes "
            f"about {duration(step_s)} here. {_FIX}"
        )


def check_long_tokens(recipe: Recipe, budget: Budget) -> None:
    """Refuse a long phase that has no tokens for a few steps."""
    if budget.tokens is None or not recipe.model.long_length:
        return
    tokens = int(recipe.batch.long_share * budget.tokens)
    if tokens < FEWEST_LONG_STEPS * (step := recipe.long_phase.batch.size * recipe.model.longest):
        raise UserError(
            f"The long phase is too short: it has {tokens:,} tokens, and one of its steps takes "
            f"{step:,}. {_FIX.replace('time', 'tokens')}"
        )


def check_long_text(recipe: Recipe, corpus: Corpus) -> None:
    """Refuse a corpus that is too small to train on long sequences."""
    if len(corpus.train) < (length := recipe.model.long_length):
        raise UserError(
            f"The corpus is too small: its {len(corpus.train):,} training tokens do not fill one "
            f"long sequence of {length:,}. Add text, or lower model.long_length."
        )
    if len(corpus.validation) < length:
        log.warning(
            "The %s held-out tokens do not fill a long sequence, so there will be no loss at %s "
            "tokens. --validation gives more.",
            f"{len(corpus.validation):,}",
            f"{length:,}",
        )
