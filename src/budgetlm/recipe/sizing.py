"""Fill in what a recipe leaves open: shape, batch and learning rate.

The rule reads the device's specification and never a timing, so that the same command gives the
same recipe on a busy day.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from budgetlm.clock import Budget
from budgetlm.errors import UserError
from budgetlm.model.architecture import padded_vocab
from budgetlm.objective.language import LanguageObjective
from budgetlm.recipe import Recipe
from budgetlm.recipe.files import Table, merge, short_settings
from budgetlm.recipe.messages import checked
from budgetlm.runtime.devices import DeviceSpec

SHAPES = [
    *[(1, 64), (1, 128), (1, 192), (2, 160), (2, 192), (3, 192), (4, 256), (6, 256), (6, 384)],
    *[(8, 384), (8, 512), (12, 512), (12, 640), (12, 768), (16, 768), (20, 768), (20, 896)],
    *[(24, 1024), (28, 1280)],
]
"""(depth, width), smallest first."""

TOKENS_PER_PARAM = 40
"""Tokens per non-embedding parameter. Cramming's best 24-hour model on an A4000 saw 42."""
SMALL_PARAMS = 1_500_000
"""Below this the head is much of the cost, so a size needs fewer tokens in proportion."""
STATE_BYTES_PER_PARAM = 20
"""Memory for weights, gradients, two moments and working copies."""
SMALLEST_BATCH, LARGEST_BATCH = 1024, 2**19
"""The limits of a step, in tokens."""
TUNED_BATCH, TUNED_AT_TOKENS = 4096, 2_500_000
BATCH_EXPONENT = 0.55
TUNED_WIDTH, DURATION_EXPONENT = 128, 0.3
AUTO_LONG_LENGTH, AUTO_LONG_FROM_S = 512, 3600
"""What `model.long_length = "auto"` stands for on a GPU, and from which budget."""
CPU_FLOPS_PER_CHANNEL = 5000
"""What a layer's norms, activations and copies cost a CPU, in matrix FLOPs of the same time."""


@dataclass(frozen=True)
class Sized:
    """A recipe with its open keys filled in for a budget."""

    recipe: Recipe
    tokens: int
    """What the budget is expected to buy."""
    seconds: float
    """The budget, or what its tokens are expected to take."""
    chosen: list[str]
    """The keys that the recipe left open."""


def size(
    table: Table,
    budget: Budget,
    device: DeviceSpec,
    *,
    devices: int = 1,
    vocab_size: int | None = None,
    corpus_tokens: float = math.inf,
    shapes: Sequence[tuple[int, int]] = SHAPES,
    allowed: Callable[[Recipe], bool] = lambda recipe: True,
) -> Sized:
    """Choose the largest shape that gets enough tokens, and the batch and rate that suit it."""
    if vocab_size is not None:
        table = merge(table, {"model": {"vocab_size": padded_vocab(vocab_size)}})
    sizer = partial(_size, budget, device, devices, corpus_tokens, shapes, allowed)
    usual = sizer({key: value for key, value in table.items() if key != "short"})
    if "short" not in table:
        return usual
    below_tokens, for_short = short_settings(table)
    if usual.tokens < below_tokens:
        return sizer(for_short)
    next(_valid_shapes(for_short, shapes))  # so that a mistake in it is never hidden
    return usual


def _size(
    budget: Budget,
    device: DeviceSpec,
    devices: int,
    corpus_tokens: float,
    shapes: Sequence[tuple[int, int]],
    allowed: Callable[[Recipe], bool],
    table: Table,
) -> Sized:
    # Processes on one CPU share its threads.
    rate = device.flops_per_s * (devices if device.is_gpu else 1)
    keys = [("model", "depth"), ("model", "width"), ("batch", "size"), ("optim", "lr")]
    chosen = [f"{t}.{key}" for t, key in keys if not _has(table, t, key)]

    def seconds_per_token(recipe: Recipe) -> float:
        channels = 0 if device.is_gpu else recipe.model.depth * recipe.model.width
        flops = recipe.flops_per_token * recipe.long_phase_cost
        return (flops + CPU_FLOPS_PER_CHANNEL * channels) / rate

    def tokens_for(recipe: Recipe) -> int:
        return budget.tokens or round((budget.seconds or 0) / seconds_per_token(recipe))

    def affordable(recipe: Recipe) -> bool:
        params = recipe.params.non_embedding
        needed = params * TOKENS_PER_PARAM * min(1, params / SMALL_PARAMS)
        fed = needed <= tokens_for(recipe) and params <= corpus_tokens
        return fed and has_room(recipe, device) and allowed(recipe)

    ladder = _valid_shapes(table, shapes)
    best = next(ladder)
    for larger in ladder if {"model.depth", "model.width"} & set(chosen) else []:
        if not affordable(larger):
            break
        best = larger
    model, tokens = best.model, tokens_for(best)
    batch_size = max(1, _batch_tokens(tokens) // model.length)
    batch_size = best.batch.size if _has(table, "batch", "size") else batch_size
    lr = best.optim.tuned_lr * rate_scale(model.width, batch_size * model.length, tokens)
    recipe = _filled(table, model.depth, model.width, batch_size, lr)
    if device.is_gpu and (budget.seconds or 0) >= AUTO_LONG_FROM_S:
        recipe = _with_auto_length(recipe, table)
        tokens = tokens_for(recipe) if recipe.model.long_length else tokens
    seconds = budget.seconds or tokens * seconds_per_token(recipe)
    return Sized(recipe, tokens, seconds, chosen)


def _with_auto_length(recipe: Recipe, table: Table) -> Recipe:
    """Add the long phase that `"auto"` asks for, unless the recipe has no use for it."""
    model, wanted = recipe.model, table.get("model", {}).get("long_length") == "auto"
    if not (wanted and isinstance(recipe.objective, LanguageObjective)):
        return recipe
    if model.length >= AUTO_LONG_LENGTH:
        return recipe
    longer = merge(table, {"model": {"long_length": AUTO_LONG_LENGTH}})
    return _filled(longer, model.depth, model.width, recipe.batch.size, recipe.optim.lr)


def size_roughly(
    table: Table,
    budget: Budget,
    device: DeviceSpec,
    devices: int = 1,
    vocab_size: int | None = None,
) -> Sized:
    """Size a recipe with a guessed vocabulary, to learn how much text to prepare."""
    guess = vocab_size or (32_768 if device.is_gpu else 8192)
    return size(table, budget, device, devices=devices, vocab_size=max(1, guess))


def rate_scale(width: int, batch_tokens: int, tokens: int) -> float:
    """Return the factor by which the tuned learning rate changes for another run.

    A longer run wants a lower rate (Bjorck et al., arXiv:2409.19913). As the batch grows with the
    run, those two factors nearly cancel. Neither is followed far below where it was tuned.
    """
    batch = max(batch_tokens, SMALLEST_BATCH) / TUNED_BATCH
    duration = max(tokens / TUNED_AT_TOKENS, 0.1)
    return (TUNED_WIDTH / width * batch) ** 0.5 / duration**DURATION_EXPONENT


def has_room(recipe: Recipe, device: DeviceSpec) -> bool:
    """Say whether the training state leaves enough of the device's memory for activations."""
    return recipe.params.total * STATE_BYTES_PER_PARAM <= 0.6 * device.total_bytes


def _valid_shapes(table: Table, shapes: Sequence[tuple[int, int]]) -> Iterator[Recipe]:
    """Yield the recipe at each shape that it allows. If it allows none, raise the first error."""
    faults = []
    for shape in shapes:
        try:
            yield _filled(table, *shape)
        except UserError as fault:
            faults.append(fault)
    if len(faults) == len(shapes):
        raise faults[0]


def _batch_tokens(tokens: int) -> int:
    doublings = round(BATCH_EXPONENT * math.log2(max(1, tokens) / TUNED_AT_TOKENS))
    return min(LARGEST_BATCH, max(SMALLEST_BATCH, int(TUNED_BATCH * 2**doublings)))


def _has(table: Table, name: str, key: str) -> bool:
    return isinstance(table.get(name), dict) and key in table[name]


def _filled(table: Table, depth: int, width: int, batch_size: int = 1, lr: float = 1.0) -> Recipe:
    offers: Table = {
        "model": {"depth": depth, "width": width},
        "batch": {"size": batch_size},
        "optim": {"lr": float(f"{lr:.2g}")},
    }
    filled = dict(table)
    for name, offer in offers.items():
        if isinstance(own := table.get(name, {}), dict):
            filled[name] = offer | own
    return checked(filled)
