"""A kind for every slot, written with the names of budgetlm 0.1. Do not bring them up to date."""

from typing import ClassVar, Literal

import torch
from torch import nn

from budgetlm.model.embedding.base import Embedding, EmbeddingKind
from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.head.base import HeadKind, WholeHead
from budgetlm.model.mixer.attention import SelfAttention
from budgetlm.model.mixer.base import AttendingKind
from budgetlm.model.mixer.depthwise import shifted
from budgetlm.model.position.base import Opening, PositionKind, Positions
from budgetlm.model.residual.base import Residual, ResidualKind
from budgetlm.model.site import Context, Site, drawn, pick, without_padding
from budgetlm.model.stack.base import StackKind


class OldEmbedding(EmbeddingKind):
    kind: Literal["old_embedding"] = "old_embedding"

    def build(self, site: Site):
        return Halved(site, self, site.table(site.vocab_size))


class Halved(Embedding):
    def forward(self, ids, real, segments, offsets):
        return super().forward(ids, real=real, segments=segments, offsets=offsets) / 2

    def multiplies(self, length):
        return super().multiplies(length) + 1000


class OldPosition(PositionKind):
    needs: ClassVar[Opening] = "logits"
    kind: Literal["old_position"] = "old_position"

    def build(self, site: Site):
        return Near(site)


class Near(Positions):
    def __init__(self, site: Site):
        super().__init__()
        self.slopes = drawn(site.heads, 1, 1, std=0.1)

    def bias(self, length, device):
        index = torch.arange(length, device=device)
        return self.slopes * (index - index[:, None]).abs()


class OldMixer(AttendingKind):
    kind: Literal["old_mixer"] = "old_mixer"

    @property
    def openings(self) -> tuple[Opening, ...]:
        return super().openings[:1]

    def build(self, site: Site):
        assert isinstance(site, Site)
        return Twice(site)


class Twice(nn.Module):
    def __init__(self, site: Site):
        super().__init__()
        self.attention = SelfAttention(site)

    def forward(self, x, context: Context, at):
        real, _, bias, _ = context
        first = self.attention(x, Context(real=real, rotation=None, bias=bias), at)
        second = self.attention(x, context._replace(real=context.real, bias=None), at)
        return first + second + pick(without_padding(x, real=real), at=at) / 4


class OldFfn(FFNKind):
    tokenwise: ClassVar[bool] = False
    kind: Literal["old_ffn"] = "old_ffn"

    def build(self, site: Site):
        return Smoothed(site)


class Smoothed(nn.Module):
    def __init__(self, site: Site):
        super().__init__()
        self.causal, self.idle_params = site.causal, 1
        self.output = site.linear(site.width, site.width, ends_branch=True)

    def forward(self, x, real):
        output = self.output(sum(shifted(without_padding(x, real), 3, self.causal)) / 3)
        return output, 1e-3 * output.square().mean((1, 2))


class OldResidual(ResidualKind):
    kind: Literal["old_residual"] = "old_residual"

    def build(self, site: Site):
        return Averaged(site)


class Averaged(Residual):
    def leave(self, x, branch):
        return (x + branch) / 2


class OldStack(StackKind):
    kind: Literal["old_stack"] = "old_stack"

    def build(self, site: Site, block_at):
        return Reversed([block_at(layer) for layer in range(site.depth)])


class Reversed(nn.ModuleList):
    def forward(self, x, context: Context, at):
        assert isinstance(context, Context)
        losses = []
        for block in reversed(self):
            x, more = block(x, Context(context.real, context.rotation, context.bias))
            losses += more
        return pick(x, at), losses


class OldHead(HeadKind):
    samples: ClassVar[bool] = False
    kind: Literal["old_head"] = "old_head"

    def build(self, site: Site):
        return Capped(site)


class Capped(WholeHead):
    def forward(self, hidden, table):
        return 10 * torch.tanh(hidden @ table[0].vectors.T / 10)
