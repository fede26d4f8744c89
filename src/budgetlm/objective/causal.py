"""Next-token prediction."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch

from budgetlm.data.tokenizer import SpecialIds
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.examples import Examples, Vocabulary
from budgetlm.objective.language import LanguageObjective
from budgetlm.objective.scorers import CausalLikelihood, SentenceScorer


class Causal(LanguageObjective):
    """Each position predicts the next token from those up to itself (Radford et al. 2018)."""

    model_keys: ClassVar[dict[str, Any]] = {"causal": True}

    kind: Literal["causal"] = "causal"

    def count(self, length: int, progress: float) -> int:
        return length - 1

    def examples(
        self,
        sequences: np.ndarray,
        vocabulary: Vocabulary,
        *,
        seed: int,
        first_index: int,
        progress: float = 0.0,
        slots: int | None = None,
    ) -> Examples:
        ids = torch.tensor(sequences)
        positions = torch.arange(sequences.shape[1] - 1).repeat(len(sequences), 1)
        return Examples(ids, positions, ids[:, 1:].contiguous())

    def validation_examples(
        self, sequences: np.ndarray, vocabulary: Vocabulary, first_index: int
    ) -> Examples:
        """Ask for the tokens that a masked model is asked for, each from the true ones before."""
        _, positions, targets = super().validation_examples(sequences, vocabulary, first_index)
        targets = targets.masked_fill(positions == 0, IGNORED)
        return Examples(torch.tensor(sequences), (positions - 1).clamp(min=0), targets)

    def scorer(self, model: LanguageModel, special: SpecialIds) -> SentenceScorer:
        return CausalLikelihood(model, model.logits, special.cls)
