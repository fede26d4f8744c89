from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from budgetlm.model.detection import DetectingModel
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.head.losses import IGNORED, summed_loss
from budgetlm.objective.base import means_over_rows
from budgetlm.objective.examples import Inputs
from budgetlm.objective.masked import Masking
from budgetlm.objective.sampling import uniform
from budgetlm.spec import Positive

_STREAM = 2


class Replaced(Masking):
    """Replaced-token detection (Clark et al., arXiv:2003.10555).

    A small generator fills the masks, and the encoder says of every token whether it differs from
    the original. Only the generator predicts tokens, so the validation loss is the generator's.
    """

    kind: Literal["replaced"] = "replaced"
    weight: Positive = 50.0
    """Of the detection loss, a mean over all tokens, beside the generator's cross-entropy."""

    def noise(self, shape: tuple[int, ...], seed: int, first_row: int) -> Tensor:
        return torch.from_numpy(uniform(seed, _STREAM, first_row * shape[1], shape)).float()

    def losses(self, model: LanguageModel, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        (ids, positions, targets), sample, noise = inputs
        assert noise is not None
        hidden, auxiliary = model.states(ids, positions=positions)
        logits, own = model.head.scores(hidden, model.encoder.embedding.table, targets, sample)
        column = _drawn(logits.detach(), noise.gather(1, positions).flatten())
        guess = (column if sample is None else sample.tokens[column]).view_as(positions)

        used = targets != IGNORED
        filled = ids.scatter(1, positions, torch.where(used, guess, ids.gather(1, positions)))
        replaced = torch.zeros_like(noise).scatter(
            1, positions, (used & (guess != targets)).float()
        )
        verdicts, more = cast(DetectingModel, model).detect(filled)
        errors = F.binary_cross_entropy_with_logits(verdicts.float(), replaced, reduction="none")
        others = [self.weight * errors.mean(1), *auxiliary, *more]
        return summed_loss(logits, own), means_over_rows(others, targets)


def _drawn(logits: Tensor, noise: Tensor) -> Tensor:
    """One column of each row, by its probability."""
    edges = logits.float().softmax(1).cumsum(1)
    found = torch.searchsorted(edges, noise[:, None] * edges[:, -1:], right=True)
    return found[:, 0].clamp(max=logits.shape[1] - 1)
