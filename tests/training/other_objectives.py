"""Objectives as a plug-in would write them: two with models of their own, and one with ours."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from budgetlm.objective.base import ObjectiveKind
from budgetlm.objective.masked import Masking
from budgetlm.objective.validation import held_out


class EncoderDecoder(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.tokens = nn.Embedding(spec.vocab_size, spec.width)
        self.positions = nn.Embedding(spec.length, spec.width)
        sizes = spec.width, spec.heads, spec.depth, spec.depth, spec.ffn_width, spec.dropout
        self.transformer = nn.Transformer(*sizes, batch_first=True)
        self.head = nn.Linear(spec.width, spec.vocab_size)

    def forward(self, source, target):
        source, target = (
            self.tokens(x) + self.positions.weight[: x.shape[1]] for x in (source, target)
        )
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
        return self.head(self.transformer(source, target, tgt_mask=mask))


class Continuation(ObjectiveKind):
    """Read the first half of a sequence, and write the second."""

    kind: Literal["continuation"] = "continuation"

    def build_model(self, spec):
        return EncoderDecoder(spec)

    def batch(self, stream, indices, progress):
        return torch.tensor(stream.sequences(indices))

    def count(self, length, progress):
        return length - length // 2

    def losses(self, model, batch):
        half = batch.shape[1] // 2
        logits = model(batch[:, :half], batch[:, half - 1 : -1])
        return F.cross_entropy(logits.mT, batch[:, half:], reduction="sum"), []

    def validation_batches(self, corpus, spec, batch_size, most):
        return list(torch.tensor(held_out(corpus, spec, most)).split(batch_size))

    def validation_loss(self, model, batch):
        return self.losses(model, batch)[0].item(), len(batch) * self.count(batch.shape[1], 0)


def stripes(seed, indices):
    """Noisy images whose class is the direction of their stripes."""
    images = np.stack([np.random.default_rng([seed, i]).normal(size=(1, 8, 8)) for i in indices])
    labels, wave = torch.tensor(indices) % 2, 2.0 * (torch.arange(8) % 2)
    patterns = torch.stack([wave.expand(8, 8), wave.expand(8, 8).T])
    return {"images": torch.tensor(images).float() + patterns[labels, None], "labels": labels}


class Images(ObjectiveKind):
    kind: Literal["images"] = "images"

    def build_model(self, spec):
        layers = nn.Conv2d(1, spec.width, 3), nn.BatchNorm2d(spec.width), nn.ReLU(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(36 * spec.width, 2))

    def batch(self, stream, indices, progress):
        return stripes(stream.seed, indices)

    def losses(self, model, batch):
        return F.cross_entropy(model(batch["images"]), batch["labels"], reduction="sum"), []

    def validation_batches(self, corpus, spec, batch_size, most):
        return [stripes(2**32, range(min(most, 64)))]

    def validation_loss(self, model, batch):
        return self.losses(model, batch)[0].item(), len(batch["labels"])

    def baseline_loss(self, corpus, spec):
        return float(np.log(2))


class Scaled(Masking):
    """budgetlm's own encoder, with another loss."""

    kind: Literal["scaled"] = "scaled"
    factor: float = 2.0

    def losses(self, model, batch):
        summed, others = super().losses(model, batch)
        return self.factor * summed, others
