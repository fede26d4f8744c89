"""Check that what was written gives the same answers as the run."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

from budgetlm.errors import UserError, first_line
from budgetlm.exporting.custom import language_head
from budgetlm.model.architecture import MOST_LENGTH, ModelSpec
from budgetlm.model.encoder import LanguageModel

TOLERANCE = 1e-3
"""The share of the largest logit by which any may differ. Rounding alone gives about 1e-6."""
PADDED_LENGTH = 256
_TEXT = "  Zoë's 3.14 tests,\n(naïve) Привет 日本語 "

Logits = Callable[[Tensor, Tensor], Tensor]
"""Computes logits from ids and an attention mask."""
NamedLogits = Callable[[dict[str, Tensor]], Tensor]
"""Computes logits from what a transformers tokenizer gives."""


def check_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    wrapped = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    for text in (_TEXT, _TEXT.strip()):
        if wrapped(text, text, verbose=False)["input_ids"] != tokenizer.encode(text, text).ids:
            raise mismatch("tokenizer splits text in another way")


def check_model(folder: Path, model: LanguageModel, spec: ModelSpec, shift: float = 0.0) -> float:
    """Load the model as a user would. Return the largest difference in a logit, less `shift`."""
    auto = getattr(transformers, f"AutoModelFor{language_head(spec)}")
    try:
        loaded = auto.from_pretrained(folder, trust_remote_code=True)
        return check_logits("model", lambda *inputs: loaded(*inputs).logits - shift, model, spec)
    except (NameError, ImportError, LookupError, AttributeError, TypeError) as error:
        raise mismatch(f"code fails ({type(error).__name__}: {first_line(error)})") from error


@torch.no_grad()
def check_logits(
    what: str, exported: Logits, model: LanguageModel, spec: ModelSpec, most: int = MOST_LENGTH
) -> float:
    """Compare the run's logits with the export's, on sequences alone and padded together.

    The last is as long as the longest in training, up to `most`.
    """
    longest = min(spec.length, PADDED_LENGTH)
    lengths = [longest, longest // 2 + 1, 3]
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(spec.vocab_size, (3, longest), generator=generator)
    mask = (torch.arange(longest) < torch.tensor(lengths)[:, None]).long()
    padded, largest = exported(ids, mask), 0.0
    for index, length in enumerate(lengths):
        own = (slice(index, index + 1), slice(length))
        expected = model.logits(ids[own])
        for found in (padded[own], exported(ids[own], mask[own])):
            largest = max(largest, difference_of(what, found, expected))
    if (length := min(spec.longest, most)) > longest:
        ids = torch.randint(spec.vocab_size, (1, length), generator=generator)
        some = torch.linspace(0, length - 1, PADDED_LENGTH).long()
        found = exported(ids, torch.ones_like(ids))[:, some]
        largest = max(largest, difference_of(what, found, model.logits(ids, some[None])))
    return largest


def difference_of(what: str, found: Tensor, expected: Tensor, least: float = 0.0) -> float:
    """Return the largest difference between two sets of logits, or refuse one that is too large.

    It is judged against the largest logit, or against `least` if all are near zero.
    """
    difference = (found - expected).abs().max().item()
    if not difference <= TOLERANCE * max(least, expected.abs().max().item()):
        raise mismatch(f"{what}'s logits differ from the original's by {difference:.2g}")
    return difference


def mismatch(cause: str) -> UserError:
    return UserError(
        f"The exported {cause}, so nothing was written. If the recipe uses a plug-in, its model "
        "must need only top-level definitions that it imports by name. Otherwise try the library "
        f"versions of budgetlm's constraints.txt (this is transformers {transformers.__version__}"
        "), and report the recipe."
    )
