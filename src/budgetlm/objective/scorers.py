"""How likely a model finds a whole sentence, for each way in which it may have been pretrained."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SentenceScorer(nn.Module):
    """`forward(ids, scored)` gives a log-probability for each sequence of (batch, length).

    `scored` is False at special tokens. `logits` runs `model`, as each subclass describes.
    """

    method: ClassVar[str]

    def __init__(self, model: nn.Module, logits: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.logits = model, logits

    def tokens_read(self, length: int) -> int:
        """Count the tokens that pass through the model to score one sequence."""
        return length


class PseudoLikelihood(SentenceScorer):
    """The sum of each token's log-probability when it alone is masked (arXiv:1910.14659).

    `logits(ids, positions)` gives (batch, 1, vocabulary) for one position in each sequence.
    """

    method = "pseudo-log-likelihood"

    def __init__(self, model: nn.Module, logits: Callable[..., Tensor], mask_id: int) -> None:
        super().__init__(model, logits)
        self.mask_id = mask_id

    def tokens_read(self, length: int) -> int:
        return length * length

    def forward(self, ids: Tensor, scored: Tensor) -> Tensor:
        sentence, position = scored.nonzero(as_tuple=True)
        copies, position = ids[sentence], position[:, None]
        logits = self.logits(copies.scatter(1, position, self.mask_id), position)[:, 0]
        losses = F.cross_entropy(logits.float(), ids[sentence, position[:, 0]], reduction="none")
        return -losses.new_zeros(len(ids)).index_add_(0, sentence, losses)


class CausalLikelihood(SentenceScorer):
    """The sum of each token's log-probability after those before it.

    `logits(ids)` gives (batch, length, vocabulary). `start_id` is put before the text if the
    tokenizer has added nothing there.
    """

    method = "log-likelihood"

    def __init__(self, model: nn.Module, logits: Callable[..., Tensor], start_id: int) -> None:
        super().__init__(model, logits)
        self.start_id = start_id

    def forward(self, ids: Tensor, scored: Tensor) -> Tensor:
        if scored[0, 0]:
            ids, scored = F.pad(ids, (1, 0), value=self.start_id), F.pad(scored, (1, 0))
        logits = self.logits(ids)[:, :-1].flatten(0, 1).float()
        losses = F.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none")
        return -(losses.view(len(ids), -1) * scored[:, 1:]).sum(1)


class NothingReplaced(SentenceScorer):
    """The sum of each token's log-probability of being the original, by the detector.

    `logits(ids)` gives (batch, length): the logit that each token was replaced.
    """

    method = "replaced-token detection"

    def forward(self, ids: Tensor, scored: Tensor) -> Tensor:
        return torch.where(scored, F.logsigmoid(-self.logits(ids).float()), 0).sum(1)
