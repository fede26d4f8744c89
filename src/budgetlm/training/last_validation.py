"""The validation that ends a run. At a job's limit it stops, and the next job goes on with it."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any

from pydantic import Field
from torch import nn

from budgetlm.callbacks.job_limit import JobLimitCallback
from budgetlm.errors import UserError
from budgetlm.io.files import read_stored, write_stored
from budgetlm.objective.validation import batch_losses
from budgetlm.runs import Run
from budgetlm.runtime.workers import Workers
from budgetlm.spec import Count, Stored

PARTIAL = "validation.json"


class PartialValidation(Stored):
    """The batches that earlier jobs have validated."""

    tokens: int
    """The tokens that the run had trained on."""
    batch_size: Count
    losses: dict[str, list[tuple[float, int]]] = Field(default_factory=dict)
    """For each model, the summed loss and the number of predictions of each batch so far."""


class OutOfTime(Exception):
    """The job has no time for the next batches. Those so far are saved."""


class LastValidation:
    """Measures models on the held-out batches, for as long as the job's limit allows.

    A job that has taken no step (`only_work`) goes on from the batches of earlier jobs. It
    validates some in any case, so that a queue of jobs comes to an end.
    """

    def __init__(
        self, run: Run, fresh: PartialValidation, limit: JobLimitCallback | None, only_work: bool
    ) -> None:
        self.run, self.limit, self.so_far = run, limit, fresh
        self._must_advance, self._round_s = only_work, 0.0
        with suppress(UserError):  # there is none, or it is damaged and the batches are read again
            saved = read_stored(run.folder / PARTIAL, PartialValidation)
            if only_work and saved.tokens == fresh.tokens:
                self.so_far = saved

    def loss(
        self,
        name: str,
        batches: Iterable[Any],
        summed_loss: Callable[[Any, Any], tuple[float, int]],
        model: nn.Module,
        workers: Workers | None,
        at_once: int,
    ) -> float:
        """Return the loss per prediction on `batches`, which are of `so_far.batch_size`."""
        found = self.so_far.losses.setdefault(name, [])
        left = islice(batches, len(found), None)
        while some := list(islice(left, at_once if self.limit else None)):
            if self.limit and not (self._must_advance or self.limit.has_room(self._round_s)):
                with suppress(OSError):  # the result, which is written next, reports a full disk
                    write_stored(self.run.folder / PARTIAL, self.so_far)
                raise OutOfTime
            began = monotonic()
            found += batch_losses(summed_loss, model, some, workers)
            self._must_advance, self._round_s = False, monotonic() - began
            if not math.isfinite(sum(loss for loss, _ in found)):
                break
        return sum(loss for loss, _ in found) / max(1, sum(count for _, count in found))
