"""What a new model is told about its tokens before any training."""

from tokenizers import Tokenizer
from torch import Tensor

from budgetlm.data.spelling import spelling_keys, token_features
from budgetlm.data.tokenizer import special_ids
from budgetlm.model.encoder import LanguageModel


def set_priors(
    model: LanguageModel, tokenizer: Tokenizer, log_frequencies: Tensor | None = None
) -> None:
    """An untrained copy has seen no text, so it gets the spellings and no frequencies."""
    alignment = model.encoder.embedding.alignment
    if alignment is not None:
        count, width = alignment.keys.shape
        alignment.set_keys(spelling_keys(token_features(tokenizer, count), width))
    if log_frequencies is not None:
        model.head.start_from(log_frequencies)
        if alignment is not None:
            alignment.set_rarity(log_frequencies, special_ids(tokenizer).all)
