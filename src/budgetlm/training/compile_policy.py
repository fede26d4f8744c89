"""Whether to compile, and what to say when it cannot be done."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from budgetlm.clock import Budget
from budgetlm.errors import UserError, first_line
from budgetlm.io.text import duration
from budgetlm.model.compile import cache_state
from budgetlm.recipe import Recipe
from budgetlm.runtime.hardware import Hardware
from budgetlm.runtime.preflight import compile_problem, missing_tool
from budgetlm.runtime.private_apis import compile_errors

log = logging.getLogger(__name__)

EXPECTED_S = {"cold": 45.0, "warm": 10.0}
REPAID_AFTER_S = {"cpu": 900.0, "cuda": 120.0}
"""A CPU's is from `benchmarks/compiling.py`. A GPU's is for an estimated gain of 1.6."""


def should_compile(
    asked: bool | None, budget: Budget, seconds: float, hardware: Hardware, recipe: Recipe
) -> bool:
    """Decide whether a new run may compile. `seconds` is its budget or its expected length."""
    if asked is False or (asked is None and seconds < REPAID_AFTER_S[hardware.device.type]):
        return False
    if asked is None and not pays(seconds, hardware.device.type, recipe):
        log.info("Not compiling: with so many unlike blocks it would not pay. --compile insists.")
        return False
    cost_s = EXPECTED_S[cache_state()]
    if budget.seconds and budget.seconds <= cost_s and not missing_tool(hardware.device):
        raise used_up(budget, f"takes about {duration(cost_s)} or more")
    return _works(asked, hardware)


def can_compile_again(asked: bool | None, left_s: float, hardware: Hardware) -> bool:
    """Decide whether a resumed run may compile. It may be on another machine, or nearly over."""
    return asked is not False and has_time_to_compile(left_s) and _works(asked, hardware)


def has_time_to_compile(left_s: float) -> bool:
    return left_s > 2 * EXPECTED_S["cold"]


def pays(seconds: float, device_type: str, recipe: Recipe) -> bool:
    """Say whether a run of this length is expected to win back the time that compiling takes."""
    return seconds >= REPAID_AFTER_S[device_type] * relative_cost(recipe)


def relative_cost(recipe: Recipe) -> float:
    """Compare the time to compile with that of a model of equal blocks, which needs two graphs."""
    blocks = zip(recipe.model.each_layer, recipe.model.windows, strict=True)
    return max(1.0, len(set(map(repr, blocks))) / 2)


def _works(asked: bool | None, hardware: Hardware) -> bool:
    """Try a tiny compilation. A GPU that lacks only a small fix is not left at half its speed."""
    if (tool := missing_tool(hardware.device)) and asked:
        raise UserError(f"Compiling needs {tool}. Install that, or use --no-compile.")
    if (problem := f"this machine lacks {tool}" if tool else compile_problem(hardware)) is None:
        return True
    never_set_up = tool and not tool.startswith("Python.h")
    if asked or (hardware.is_gpu and not never_set_up):
        raise UserError(f"Cannot compile: {problem}. Or use --no-compile, which is slower.")
    log.warning("Not compiling, which is slower: %s.", problem)
    return False


def used_up(budget: Budget, cost: str) -> UserError:
    """Return the error for a budget that compilation leaves nothing of."""
    return UserError(
        f"Compilation {cost} here and is charged, which uses up the budget of {budget}. "
        "Give more time, or use --no-compile."
    )


@contextmanager
def explained_failure() -> Iterator[None]:
    """Refuse to go on when a compilation that the user asked for fails."""
    try:
        yield
    except compile_errors() as error:
        cause = first_line(error)
        raise UserError(f"torch.compile failed ({cause}). Use --no-compile.") from None
