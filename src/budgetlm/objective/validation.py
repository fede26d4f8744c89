"""The validation loss, which is the same for every recipe on one prepared corpus."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from tokenizers import Tokenizer

from budgetlm.data.corpus import Corpus
from budgetlm.data.tokenizer import id_count, special_ids
from budgetlm.model.architecture import ModelSpec, padded_vocab
from budgetlm.model.encoder import LanguageModel
from budgetlm.model.head.losses import IGNORED
from budgetlm.objective.examples import Examples, Vocabulary
from budgetlm.objective.masked import Masked

OBJECTIVE = Masked(rate=0.15)
SEED = 0
LENGTH = 128
MOST_ROWS = 8192


def vocabulary_of(tokenizer: Tokenizer) -> Vocabulary:
    special = special_ids(tokenizer)
    return Vocabulary(id_count(tokenizer), special.mask, special.all)


def row_length(spec: ModelSpec) -> int:
    return min(LENGTH, spec.length)


def masked_batches(
    rows: np.ndarray, vocabulary: Vocabulary, spec: ModelSpec, batch_rows: int, first_row: int = 0
) -> Iterator[Examples]:
    """The masks do not depend on `batch_rows`.

    A causal model is asked for the same tokens, each from the true tokens before it.
    """
    for start in range(0, len(rows), batch_rows):
        batch = rows[start : start + batch_rows]
        masked = OBJECTIVE.examples(batch, vocabulary, seed=SEED, first_row=first_row + start)
        if spec.causal:
            targets = masked.targets.masked_fill(masked.positions == 0, IGNORED)
            yield Examples(torch.tensor(batch), (masked.positions - 1).clamp(min=0), targets)
        else:
            yield masked


def held_out(
    corpus: Corpus, spec: ModelSpec, batch_rows: int, most_rows: int = MOST_ROWS
) -> list[Examples]:
    length = row_length(spec)
    rows = corpus.validation.rows(
        np.arange(min(most_rows, len(corpus.validation) // length)), length
    )
    return list(masked_batches(rows, vocabulary_of(corpus.tokenizer), spec, batch_rows))


def mean_loss(model: LanguageModel, batches: Iterable[Examples]) -> tuple[float, int]:
    """The cross-entropy per masked token, and their count."""
    device, was_training = next(model.parameters()).device, model.training
    total, count = 0.0, 0
    model.eval()
    with torch.no_grad():
        for batch in batches:
            total += model(*(tensor.to(device) for tensor in batch))[0].item()
            count += int((batch.targets != IGNORED).sum())
    model.train(was_training)
    return total / max(1, count), count


def log_frequencies(corpus: Corpus) -> torch.Tensor:
    """Of the training tokens that can be masked, with one added to every count."""
    counts = np.ones(padded_vocab(corpus.vocab_size))
    counts[: len(corpus.counts)] += corpus.counts
    counts[list(special_ids(corpus.tokenizer).all)] = 1
    return torch.from_numpy(np.log(counts / counts.sum())).float()


def unigram_loss(corpus: Corpus, batches: list[Examples]) -> float:
    """The loss of a model that knows the tokens' frequencies and nothing else."""
    targets = torch.cat([batch.targets.flatten() for batch in batches])
    return -log_frequencies(corpus)[targets[targets != IGNORED]].double().mean().item()
