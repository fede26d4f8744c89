"""Let tokens that are spelled alike learn from each other."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.optim import Optimizer

from budgetlm.data.spelling import Features, shared_features, token_features
from budgetlm.optim.base import OptimKind

STEPS_PER_UPDATE = 4
"""An update reads and writes the whole table, so gradients are summed over a few steps."""
SQUARES_MEMORY, EPS = 0.95, 1e-8


class SharedSpelling(Optimizer):
    """Trains a token table as if each row were its own vector plus those of its spelling features.

    That sum is fastText's (Bojanowski et al., arXiv:1607.04606). Here the features' vectors are
    never stored: their RMSprop updates are added to the rows, so the model keeps a plain table.
    Another optimiser makes each row's own update.
    """

    def __init__(self, table: Tensor, tokens: list[Features], lr: float) -> None:
        # Detached, so that a gradient scaler does not unscale the table's gradient a second time.
        super().__init__([table.detach()], {"lr": lr, "peak_lr": lr})
        self.table = table
        self.by_token = shared_features(tokens).to(table.device)
        self.by_feature = self.by_token.transposed()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            with torch.enable_grad():
                closure()
        if self.table.grad is None or not self.by_token.width:
            return
        [group] = self.param_groups
        state = self.state[group["params"][0]]
        if not state:
            squares = self.table.new_zeros(self.by_token.width, self.table.shape[1])
            state |= {"steps": 0, "sum": torch.zeros_like(self.table), "squares": squares}
        state["sum"] += self.table.grad
        state["steps"] += 1
        updates, pending = divmod(state["steps"], STEPS_PER_UPDATE)
        if pending:
            return
        grads = self.by_feature.times(state["sum"])
        state["sum"].zero_()
        squares = state["squares"].lerp_(grads.square(), 1 - SQUARES_MEMORY)
        grads /= squares.sqrt().add_(EPS)
        rate = group["lr"] * (STEPS_PER_UPDATE * (1 - SQUARES_MEMORY**updates)) ** 0.5
        self.table.sub_(self.by_token.times(grads), alpha=rate)


def spelling_optimizers(
    spec: OptimKind, tables: list[Tensor], tokenizer: Tokenizer
) -> list[Optimizer]:
    """Build an optimiser for each band of the token table, if the recipe asks for them."""
    if not (spec.spelling_ratio and tables):
        return []
    tokens = iter(token_features(tokenizer, sum(map(len, tables))))
    lr = spec.spelling_ratio * spec.lr
    return [SharedSpelling(table, list(islice(tokens, len(table))), lr) for table in tables]
