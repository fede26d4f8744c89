from typing import Annotated

from pydantic import Field
from torch import Tensor

from budgetlm.model.encoder import LanguageModel
from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.examples import Inputs
from budgetlm.spec import Spec

MOST_PREDICTIONS = 4096


class ObjectiveKind(Spec):
    candidates: Annotated[int, Field(ge=0, le=2**24)] = 0
    """Train on a softmax over the step's targets and about this many tokens more; 0 for all.

    Validation always takes all.
    """

    def samples(self, predictions: int, vocab_size: int) -> bool:
        """Whether steps of so many predictions do. Larger ones would save little by it."""
        fits = predictions <= MOST_PREDICTIONS and self.candidates + predictions <= vocab_size
        return self.candidates > 0 and fits

    def noise(self, shape: tuple[int, ...], seed: int, first_row: int) -> Tensor | None:
        """Random numbers that `losses` needs, as a function of the seed and each row's place."""
        return None

    def losses(self, model: LanguageModel, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        """The summed cross-entropy, and other losses to add, each a mean over the rows."""
        summed, others = model(*inputs.examples, inputs.sample)
        return summed, means_over_rows(others, inputs.examples.targets)


def means_over_rows(losses: list[Tensor], targets: Tensor) -> list[Tensor]:
    """Of those that have a value for each row. A row with no target only fills a compiled pass."""
    if not losses:
        return losses
    used = (targets != IGNORED).any(1)
    return [(each * used).sum() / used.sum().clamp(min=1) if each.ndim else each for each in losses]
