"""The held-out sequences and masks, which are the same for every recipe on one corpus."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from budgetlm.data.corpus import Corpus
from budgetlm.model.architecture import ModelSpec
from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.examples import Examples, Vocabulary
from budgetlm.objective.masking import mask_tokens, masked_count
from budgetlm.objective.priors import log_frequencies
from budgetlm.runtime.hardware import to_device
from budgetlm.runtime.workers import Workers

RATE = 0.15
SEED = 0
LENGTH = 128
MOST_SEQUENCES = 8192


def sequence_length(spec: ModelSpec) -> int:
    """Return the length of the sequences on which this model is validated."""
    return min(LENGTH, spec.length)


def quick_sequences(batch_size: int) -> int:
    """Return how many held-out sequences a validation in mid-run reads."""
    return min(256, 4 * batch_size)


def held_out(corpus: Corpus, spec: ModelSpec, most: int = MOST_SEQUENCES) -> np.ndarray:
    """Return the first sequences of the corpus's validation split."""
    length = sequence_length(spec)
    count = min(most, len(corpus.validation) // length)
    return corpus.validation.sequences(np.arange(count), length)


def held_out_at(corpus: Corpus, length: int) -> np.ndarray:
    """Return the text of the last validation, cut into sequences of another length."""
    count = min(MOST_SEQUENCES * LENGTH, len(corpus.validation)) // length
    return corpus.validation.sequences(np.arange(count), length)


def masked_examples(sequences: np.ndarray, vocabulary: Vocabulary, first_index: int) -> Examples:
    """Replace a fixed 15% of the tokens by [MASK]."""
    count = masked_count(RATE, sequences.shape[1])
    return mask_tokens(sequences, vocabulary, count, seed=SEED, first_index=first_index)


def mean_loss(
    summed_loss: Callable[[Any, Any], tuple[float, int]],
    model: nn.Module,
    batches: Iterable[Any],
    workers: Workers | None = None,
) -> tuple[float, int]:
    """Return the loss per prediction, and their count, by an objective's `validation_loss`."""
    found = batch_losses(summed_loss, model, batches, workers)
    count = sum(predictions for _, predictions in found)
    return sum(loss for loss, _ in found) / max(1, count), count


def batch_losses(
    summed_loss: Callable[[Any, Any], tuple[float, int]],
    model: nn.Module,
    batches: Iterable[Any],
    workers: Workers | None = None,
) -> list[tuple[float, int]]:
    """Return the summed loss and the number of predictions of each batch."""
    device, was_training = next(model.parameters()).device, model.training

    def loss_of(batch: Any) -> tuple[float, int]:
        return summed_loss(model, to_device(batch, device))

    model.eval()
    with torch.no_grad():
        if workers is None:
            found = [loss_of(batch) for batch in batches]
        else:
            found = workers.run([partial(loss_of, batch) for batch in batches])
    model.train(was_training)
    return found


def unigram_loss(corpus: Corpus, examples: Examples) -> float:
    """Return the loss of a model that knows the tokens' frequencies and nothing else."""
    targets = examples.targets[examples.targets != IGNORED]
    return -log_frequencies(corpus)[targets].double().mean().item()
