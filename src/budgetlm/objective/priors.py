"""What a new model is told about its tokens before any training."""

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from budgetlm.data.corpus import Corpus
from budgetlm.data.spelling import spelling_keys, token_features
from budgetlm.data.tokenizer import special_ids
from budgetlm.model.architecture import padded_vocab
from budgetlm.model.encoder import LanguageModel


def log_frequencies(corpus: Corpus) -> Tensor:
    """Return each token's log share of the ordinary training tokens, with add-one smoothing."""
    counts = np.ones(padded_vocab(corpus.vocab_size))
    counts[: len(corpus.counts)] += corpus.counts
    counts[list(special_ids(corpus.tokenizer).all)] = 1
    return torch.from_numpy(np.log(counts / counts.sum())).float()


def set_priors(
    model: LanguageModel, tokenizer: Tokenizer, log_frequencies: Tensor | None = None
) -> None:
    """Give a new model its tokens' spellings and frequencies. An untrained copy gets no counts."""
    alignment = model.encoder.embedding.alignment
    if alignment is not None:
        count, width = alignment.keys.shape
        alignment.set_keys(spelling_keys(token_features(tokenizer, count), width))
    if log_frequencies is not None:
        model.head.start_from(log_frequencies)
        if alignment is not None:
            alignment.set_rarity(log_frequencies, special_ids(tokenizer).all)
