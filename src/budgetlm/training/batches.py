"""The training stream: each row and its mask are a function of the seed and the row's place."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch.nn.functional as F

from budgetlm.data.corpus import Corpus
from budgetlm.model.head.losses import IGNORED, Sample
from budgetlm.objective.examples import Examples, Inputs, Vocabulary
from budgetlm.objective.sampling import draw_sample
from budgetlm.objective.validation import log_frequencies, vocabulary_of
from budgetlm.recipe import Recipe

# Finding rows costs about the same for one as for thousands.
ORDER_BLOCK = 4096


class Batches(ABC):
    recipe: Recipe
    seed: int = 0
    first_row: int = 0

    @abstractmethod
    def examples(self, places: range, progress: float, pad_to: int | None = None) -> Examples: ...

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Of each of the model's tokens, all above zero."""
        return np.full(self.recipe.model.vocab_size, 1 / self.recipe.model.vocab_size)

    def sample(self, step: range, progress: float) -> Sample | None:
        """For all passes and ranks of one step, so that how it is divided changes nothing."""
        if not self.recipe.samples_softmax:
            return None
        targets, candidates = (
            self.examples(step, progress).targets,
            self.recipe.objective.candidates,
        )
        return draw_sample(
            targets, self.frequencies, candidates, self.seed, self.first_row + step.start
        )

    def inputs(
        self,
        places: range,
        progress: float,
        pad_to: int | None = None,
        sample: Sample | None = None,
    ) -> Inputs:
        """Without the `sample` of a larger step, these rows are a whole step."""
        examples, first_row = self.examples(places, progress, pad_to), self.first_row + places.start
        noise = self.recipe.objective.noise(examples.ids.shape, self.seed, first_row)
        return Inputs(examples, sample or self.sample(places, progress), noise)


@dataclass
class CorpusStream(Batches):
    corpus: Corpus
    recipe: Recipe
    seed: int
    first_row: int = 0
    _block: tuple[int, np.ndarray] | None = None

    @cached_property
    def frequencies(self) -> np.ndarray:
        return log_frequencies(self.corpus).double().exp().numpy()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.corpus.tokenizer)

    def examples(self, places: range, progress: float, pad_to: int | None = None) -> Examples:
        """With `pad_to`, the shapes are the same for every call, as compiled code needs."""
        objective, length = self.recipe.objective, self.recipe.model.length
        places = range(self.first_row + places.start, self.first_row + places.stop)
        examples = objective.examples(
            self.corpus.train.rows(self._indices(places), length),
            self.vocabulary,
            seed=self.seed,
            first_row=places.start,
            progress=progress,
            slots=objective.most(length) if pad_to else None,
        )
        if not pad_to or pad_to == len(places):
            return examples
        below = (0, 0, 0, pad_to - len(places))
        ids, positions, targets = examples
        return Examples(
            F.pad(ids, below), F.pad(positions, below), F.pad(targets, below, value=IGNORED)
        )

    def _indices(self, places: range) -> np.ndarray:
        first, indices = self._block or (0, np.empty(0))
        if places.start < first or places.stop > first + len(indices):
            ahead = np.arange(places.start, places.stop + ORDER_BLOCK)
            indices = self.corpus.order(ahead, self.recipe.model.length, self.seed)
            first, _ = self._block = (places.start, indices)
        return indices[places.start - first : places.stop - first]


def share_of(places: range, rank: int, ranks: int) -> range:
    """One rank's rows of a step. The shares are disjoint and differ by at most one row."""
    return places[len(places) * rank // ranks : len(places) * (rank + 1) // ranks]


def micro_batches(places: range, rows: int) -> list[range]:
    return [places[start : start + rows] for start in range(0, len(places), rows)]
