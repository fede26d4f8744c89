"""Sending each token to a few of many feed-forward layers, with static shapes."""

import math
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.activations import ACTIVATIONS, Activation
from budgetlm.model.ffn.base import FFNKind
from budgetlm.model.site import BuildContext
from budgetlm.spec import NonNegative, Positive, Probability

Capacity = Annotated[float, Field(gt=0, le=1024)]


class RoutedKind(FFNKind):
    """Tokens compete for an expert within their row, and not within a batch as in the papers.

    So a result does not depend on the micro-batch or the number of devices. A token that finds its
    expert full passes the layer unchanged. Experts have no biases, and Muon leaves them to AdamW.
    """

    tokenwise: ClassVar[bool] = False

    experts: Annotated[int, Field(ge=2, le=4096)] = 32
    activation: Activation = "relu"
    capacity: Capacity = 2.0
    """An expert's room in training, over its even share of the choices in `model.length` tokens."""
    eval_capacity: Capacity = 2.0
    balance: NonNegative = 0.01
    """The weight of the loss that evens out the experts' loads (arXiv:2101.03961, equation 4)."""
    jitter: Probability = 0.0
    """In training, the router's input is multiplied by a random number this near to 1."""
    init_scale: Positive = 0.1
    """On the variance at which the experts start."""


class RoutedFFN(nn.Module):
    def __init__(self, site: BuildContext, spec: RoutedKind, top: int, units: int) -> None:
        super().__init__()
        self.experts, self.top, self.length, self.causal = (
            spec.experts,
            top,
            site.length,
            site.causal,
        )
        self.capacities = spec.eval_capacity, spec.capacity
        self.balance, self.jitter = spec.balance, spec.jitter
        self.activation = ACTIVATIONS[spec.activation]
        self.router = nn.Parameter(torch.empty(spec.experts, site.width))
        self.up = nn.Parameter(torch.empty(spec.experts, site.width, units))
        self.down = nn.Parameter(torch.empty(spec.experts, units, site.width))
        site.start(self.router, site.width)
        site.start(self.up, site.width, gain=spec.init_scale**0.5)
        site.start(self.down, units, gain=spec.init_scale**0.5, ends_branch=True)
        self.idle_params = (spec.experts - top) * 2 * site.width * units

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows, length, width = x.shape
        attention_mask = (
            torch.ones_like(x[..., 0], dtype=torch.bool)
            if attention_mask is None
            else attention_mask
        )
        chances = self._chances(x)
        gates, chosen = chances.topk(self.top)
        if self.top > 1:
            gates = gates / gates.sum(-1, keepdim=True)
        votes = (chosen.unsqueeze(-1) == torch.arange(self.experts, device=x.device)).float()
        votes = votes * attention_mask[..., None, None]

        share = self.capacities[self.training] * self.top / self.experts
        room = torch.sym_min(length, math.ceil(share * torch.sym_max(length, self.length)))
        # By its real tokens, so that padding gives a row no more room than it has alone.
        own_room = (
            (attention_mask.sum(1).clamp(min=self.length).double() * share).ceil().clamp(max=room)
        )
        places = self._places(votes)
        kept = attention_mask.unsqueeze(-1) & (places < own_room[:, None, None])
        spare = self.experts * room  # one more seat, for all that are turned away
        seats = torch.where(kept, chosen * room + places, spare).flatten(1)
        seats = seats.unsqueeze(-1).expand(-1, -1, width)

        sent = x.unsqueeze(2).expand(-1, -1, self.top, -1).flatten(1, 2)
        seated = x.new_zeros(rows, spare + 1, width).scatter_add(1, seats, sent)[:, :spare]
        by_expert = seated.unflatten(1, (self.experts, room)).transpose(0, 1).flatten(1, 2)
        done = self.activation(by_expert @ self.up) @ self.down
        done = F.pad(done.unflatten(1, (rows, room)).transpose(0, 1).flatten(1, 2), (0, 0, 0, 1))
        answers = done.gather(1, seats).unflatten(1, (length, self.top))
        output = (answers * gates.unsqueeze(-1).to(answers.dtype)).sum(2)
        return output, self._imbalance(votes[:, :, 0], chances, attention_mask)

    def _chances(self, x: Tensor) -> Tensor:
        """In fp32, since routing in lower precision is unstable (arXiv:2101.03961)."""
        x = x.float()
        if self.training and self.jitter:
            x = x * (1 + self.jitter * (2 * torch.rand_like(x) - 1))
        if x.is_meta or not torch.is_autocast_enabled(x.device.type):
            return F.linear(x, self.router.float()).softmax(-1)
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x, self.router.float()).softmax(-1)

    def _places(self, votes: Tensor) -> Tensor:
        """Each choice's place in its expert's queue, for votes (batch, length, top, experts).

        All first choices come first, except where that would let a later token affect an earlier.
        """
        queue = votes if self.causal else votes.transpose(1, 2)
        places = (queue.flatten(1, 2).cumsum(1).view(queue.shape) * queue).sum(-1).long() - 1
        return places if self.causal else places.transpose(1, 2)

    def _imbalance(self, first_votes: Tensor, chances: Tensor, attention_mask: Tensor) -> Tensor:
        """(batch,)"""
        count = attention_mask.sum(1, keepdim=True).clamp(min=1)
        loads, wishes = (
            first_votes.sum(1) / count,
            (chances * attention_mask.unsqueeze(-1)).sum(1) / count,
        )
        return self.balance * self.experts * (loads * wishes).sum(1)

    def macs_per_token(self, length: float) -> float:
        """Empty seats cost as much as full ones."""
        room = min(
            self.length, math.ceil(self.capacities[1] * self.top / self.experts * self.length)
        )
        return self.router.numel() + (self.up.numel() + self.down.numel()) * room / self.length
