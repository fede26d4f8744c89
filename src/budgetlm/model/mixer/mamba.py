import math
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.flops import param_count
from budgetlm.model.mixer.base import MixerKind
from budgetlm.model.mixer.depthwise import depthwise
from budgetlm.model.residual.base import RMSNorm
from budgetlm.model.site import (
    BuildContext,
    ForwardContext,
    normal_parameter,
    pick,
    without_padding,
)

CHUNK = 64
TAPS = 4
STEP_RANGE, RATE_RANGE = (1e-3, 0.1), (1.0, 16.0)
"""Where the paper starts each head's step and its rate of decay."""


class StateSpaceKind(MixerKind):
    """The keys of the mixers that hold a state-space layer."""

    expand: Annotated[float, Field(gt=0, le=16)] = 2.0
    """The state-space channels over the model's width, rounded to heads of `model.head_dim`."""
    state: Annotated[int, Field(gt=0, le=1024)] = 64
    """The size of each channel's state."""


class Mamba(StateSpaceKind):
    """Mamba-2 (Dao and Gu, arXiv:2405.21060), in plain torch and with one group.

    The paper is causal. Here a second scan reads the sequence backwards, and the two are summed
    before the gate. They share the projections, but each has its own convolution, steps and decays,
    as in Vision Mamba (arXiv:2401.09417). A causal model has the first alone.
    """

    kind: Literal["mamba"] = "mamba"

    def build(self, site: BuildContext) -> nn.Module:
        return StateSpace(site, self)


class StateSpace(nn.Module):
    def __init__(self, site: BuildContext, spec: StateSpaceKind) -> None:
        super().__init__()
        heads = max(1, round(spec.expand * site.width / site.head_dim))
        inner = heads * site.head_dim
        self.sizes = [inner, inner + 2 * spec.state, heads]
        self.input = site.linear(site.width, sum(self.sizes))
        self.onward = Scan(heads, site.head_dim, spec.state)
        self.backward = None if site.causal else Scan(heads, site.head_dim, spec.state)
        self.norm = RMSNorm(inner, eps=1e-5)
        self.output = site.linear(inner, site.width, ends_branch=True)

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        gate, signal, steps = self.input(x).split(self.sizes, dim=-1)
        attention_mask = context.attention_mask
        y = self.onward(signal, steps, attention_mask)
        if self.backward is not None:
            mirrored = None if attention_mask is None else attention_mask.flip(1)
            y = y + self.backward(signal.flip(1), steps.flip(1), mirrored).flip(1)
        return self.output(self.norm(pick(y * F.silu(gate), positions)))


class Scan(nn.Module):
    """Mamba-2's convolution and recurrence, in one direction."""

    def __init__(self, heads: int, head_dim: int, state: int) -> None:
        super().__init__()
        self.head_shape, self.sizes = (heads, head_dim), [heads * head_dim, state, state]
        self.taps = normal_parameter(TAPS, sum(self.sizes), std=(3 * TAPS) ** -0.5)
        self.taps_bias = nn.Parameter(torch.zeros(sum(self.sizes)))
        steps = torch.empty(heads).uniform_(*map(math.log, STEP_RANGE)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(*RATE_RANGE).log())
        self.skip = nn.Parameter(torch.ones(heads))

    def forward(self, signal: Tensor, steps: Tensor, attention_mask: Tensor | None) -> Tensor:
        signal = without_padding(signal, attention_mask)
        signal = depthwise(signal, self.taps, True) + self.taps_bias
        x, write, read = F.silu(signal).split(self.sizes, dim=-1)
        x = x.unflatten(-1, self.head_shape)
        # A step of zero leaves the state as it is, so padding passes it on.
        steps = without_padding(F.softplus(steps.float() + self.step_bias), attention_mask)
        y = scanned(x * steps.unsqueeze(-1), -self.log_rate.exp() * steps, write, read)
        return (y + x * self.skip.unsqueeze(-1)).flatten(2)

    def macs_per_token(self, length: float) -> float:
        inner, state, _ = self.sizes
        between_chunks = 2 * inner * state if length > CHUNK else 0
        return param_count(self) + min(length, CHUNK) * (inner + state) + between_chunks


def scanned(x: Tensor, log_decay: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """Compute state[t] = decay[t] state[t-1] + x[t] write[t] in chunks, and read it by read[t].

    x is (batch, length, heads, head_dim), log_decay (batch, length, heads), and the others
    (batch, length, state).
    """
    length = x.shape[1]
    if torch.compiler.is_exporting():  # one graph for every length, so never a single chunk
        chunk, chunks = CHUNK, length // CHUNK + 2
    else:
        chunk, chunks = min(length, CHUNK), -(-length // CHUNK)

    def chunked(each: Tensor) -> Tensor:
        padding = [0, 0] * (each.ndim - 2) + [0, chunks * chunk - length]
        return F.pad(each, padding).unflatten(1, (chunks, chunk))

    x, write, read = chunked(x).transpose(2, 3), chunked(write), chunked(read)
    decayed = chunked(log_decay).transpose(2, 3).cumsum(-1)  # (batch, chunks, heads, chunk)
    y = ((read @ write.mT).unsqueeze(2) * _carried(decayed)) @ x
    if chunks > 1:
        totals = decayed[..., -1]
        to_end = (totals.unsqueeze(-1) - decayed).exp().unsqueeze(-1)
        own = (x * to_end).mT @ write.unsqueeze(2)  # (batch, chunks, heads, head_dim, state)
        ends = torch.einsum("bhcd,bdhpn->bchpn", _carried(totals.mT.cumsum(-1)), own)
        starts = torch.cat([torch.zeros_like(ends[:, :1]), ends], dim=1)[:, :-1]
        y = y + (read.unsqueeze(2) @ starts.mT) * decayed.exp().unsqueeze(-1)
    return y.transpose(2, 3).flatten(1, 2)[:, :length]


def _carried(decayed: Tensor) -> Tensor:
    """Return (..., to, from): the share of a position's input that is left at each later one."""
    positions = torch.arange(decayed.shape[-1], device=decayed.device)
    gaps = decayed.unsqueeze(-1) - decayed.unsqueeze(-2)
    return gaps.masked_fill(positions[:, None] < positions, -math.inf).exp()
