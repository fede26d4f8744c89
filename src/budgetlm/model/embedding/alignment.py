"""Tell each token of a pair of texts how well the other text matches it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from budgetlm.model.mask import Mask
from budgetlm.model.site import BuildContext, normal_parameter

KEY_WIDTH = 128
MATCH_POWERS = 1, 4, 16
"""The powers to which a cosine is raised. The highest is near 1 only for the same word."""
ALIGNMENT_SHARPNESS = 10.0
GAIN = 20.0
"""A factor on weights that are stored this much smaller, so that fine-tuning can move them."""


class PairAlignment(nn.Module):
    """Short pretraining does not teach a model to compare two texts, so this builds it in.

    A token gets its best cosine with the other text, by vector and by spelling, as the exact-match
    features of DrQA (Chen et al., arXiv:1704.00051) do, and its difference from the tokens that it
    aligns with, as in ESIM (Chen et al., arXiv:1609.06038). A single text gets nothing, so only
    fine-tuning trains these weights.
    """

    keys: Tensor
    """(vocabulary, KEY_WIDTH): the direction of each token's spelling, in bytes."""
    rarity: Tensor
    """(vocabulary,): each token's surprisal over the average. Like IDF, it weighs a match."""

    def __init__(self, site: BuildContext) -> None:
        super().__init__()
        self.causal = site.causal
        self.second_text = normal_parameter(site.width, std=0.3 / GAIN)
        self.matches = normal_parameter(site.width, 2 * len(MATCH_POWERS), std=0.7 / GAIN)
        self.difference = normal_parameter(site.width, site.width, std=site.width**-0.5)
        self.register_buffer("keys", torch.zeros(site.vocab_size, KEY_WIDTH, dtype=torch.int8))
        self.register_buffer("rarity", torch.ones(site.vocab_size))

    @torch.no_grad()
    def set_keys(self, keys: Tensor) -> None:
        self.keys.copy_((127 * keys / keys.abs().amax(1, keepdim=True)).round())

    @torch.no_grad()
    def set_rarity(self, log_frequencies: Tensor, special: tuple[int, ...]) -> None:
        entropy = -(log_frequencies.exp() * log_frequencies).sum()
        self.rarity.copy_(-log_frequencies / entropy)
        self.rarity[list(special)] = 0

    def resize(self, vocab_size: int) -> None:
        """Make room for added tokens, which have no spelling and are as rare as the average."""
        added = vocab_size - len(self.keys)
        self.keys = F.pad(self.keys, (0, 0, 0, added))
        self.rarity = F.pad(self.rarity, (0, added), value=1.0)

    def forward(
        self,
        x: Tensor,
        ids: Tensor,
        attention_mask: Tensor | None,
        segments: Tensor,
        document_ids: Tensor | None = None,
    ) -> Tensor:
        other = segments.unsqueeze(2) != segments.unsqueeze(1)
        mask = Mask(attention_mask, document_ids, causal=self.causal)
        if (visible := mask.visible(ids.shape[1], ids.device)) is not None:
            other = other & visible[:, 0]
        by_vector = _cosines(x).masked_fill(~other, -1)
        by_spelling = _cosines(self.keys[ids].to(x.dtype)).masked_fill(~other, -1)
        best = torch.stack([by_vector.amax(2), by_spelling.amax(2)], dim=2).clamp(min=0)
        matches = torch.cat([best**power for power in MATCH_POWERS], dim=2)
        matches = (matches - 0.5) * self.rarity[ids].square().unsqueeze(2)
        weights = (ALIGNMENT_SHARPNESS * by_vector).masked_fill(~other, -1e4).softmax(2)
        compared = GAIN * F.linear(matches.to(x.dtype), self.matches)
        compared = compared + F.linear((x - weights @ x).abs(), self.difference) / 2
        second = (segments > 0).unsqueeze(2) * (GAIN * self.second_text)
        return x + other.any(2, keepdim=True) * compared + second


def _cosines(vectors: Tensor) -> Tensor:
    unit = F.normalize(vectors, dim=2, eps=1e-4)
    return unit @ unit.transpose(1, 2)
