"""Replaced-token detection."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.counting import stack_macs
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.flops import macs_per_token, param_count
from budgetlm.model.head.losses import IGNORED, summed_loss
from budgetlm.objective.examples import Inputs
from budgetlm.objective.language import means_over_sequences
from budgetlm.objective.masked import Masking
from budgetlm.objective.replaced.model import DetectingModel, assemble_detector
from budgetlm.objective.sampling import uniform
from budgetlm.objective.scorers import NothingReplaced, SentenceScorer
from budgetlm.spec import Positive

_STREAM = 2


class Replaced(Masking):
    """Replaced-token detection (Clark et al., arXiv:2003.10555).

    A small generator fills the masks, and the encoder says of every token whether it differs from
    the original. Only the generator predicts tokens, so the validation loss is the generator's.
    """

    model_keys: ClassVar[dict[str, Any]] = {"generator": {}}
    loss_name: ClassVar[str] = "Generator loss"
    assemble: ClassVar[Callable[[ModelSpec], LanguageModel]] = staticmethod(assemble_detector)
    export_classes: ClassVar[dict[str, str]] = {
        "AutoModelForPreTraining": (
            "budgetlm.exporting.remote.modeling_detector.BudgetLMForPreTraining"
        )
    }
    card_title: ClassVar[str] = "replaced-token detector"
    card_note: ClassVar[str] = (
        "Its small generator fills the masks, and the validation loss is the generator's. "
        "`AutoModel` and the task classes load the encoder."
    )

    kind: Literal["replaced"] = "replaced"
    weight: Positive = 50.0
    """The weight of the detection loss, a mean over all tokens, beside the generator's loss."""

    def body_macs(self, model: LanguageModel, spec: ModelSpec) -> float:
        assert isinstance(model, DetectingModel) and spec.generator is not None
        generator, rate = model.generator, self.mean_rate
        guessing = stack_macs(generator.stack, spec, rate, spec.generator.share)
        guessing += param_count(generator.narrow) + rate * param_count(generator.widen)
        detecting = stack_macs(model.encoder.stack, spec, 1.0) + param_count(model.detector)
        return 2 * macs_per_token(model.encoder.embedding, spec.length) + guessing + detecting

    def scorer(self, model: LanguageModel, special: SpecialIds) -> SentenceScorer:
        return NothingReplaced(model, lambda ids: cast(DetectingModel, model).detect(ids)[0])

    def noise(self, shape: tuple[int, ...], seed: int, first_index: int) -> Tensor:
        return torch.from_numpy(uniform(seed, _STREAM, first_index * shape[1], shape)).float()

    def losses(self, model: LanguageModel, batch: Inputs) -> tuple[Tensor, list[Tensor]]:
        (ids, positions, targets), sample, noise = batch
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
        return summed_loss(logits, own), means_over_sequences(others, targets)


def _drawn(logits: Tensor, noise: Tensor) -> Tensor:
    """Draw one token from each row of logits, by its probability."""
    edges = logits.float().softmax(1).cumsum(1)
    found = torch.searchsorted(edges, noise[:, None] * edges[:, -1:], right=True)
    return found[:, 0].clamp(max=logits.shape[1] - 1)
