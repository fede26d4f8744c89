"""Send each token to a few of many feed-forward layers, with static shapes."""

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
    """Tokens compete for an expert within their sequence, and not within a batch as in the papers.

    So a result does not depend on the micro-batch or the number of devices. A token that finds its
    expert full passes the layer unchanged. Experts have no biases, and Muon leaves them to AdamW.
    """

    tokenwise: ClassVar[bool] = False

    experts: Annotated[int, Field(ge=2, le=4096)] = 32
    """The number of experts."""
    activation: Activation = "relu"
    """The activation inside each expert."""
    capacity: Capacity = 2.0
    """An expert's room in training, over its even share of the choices in `model.length` tokens."""
    eval_capacity: Capacity = 2.0
    """An expert's room outside training, over its even share of the choices."""
    balance: NonNegative = 0.01
    """The weight of the loss that evens out the experts' loads (arXiv:2101.03961, equation 4)."""
    jitter: Probability = 0.0
    """In training, the router's input is multiplied by a random number this near to 1."""
    init_scale: Positive = 0.1
    """A factor on the variance at which the experts start."""


class RoutedFFN(nn.Module):
    def __init__(self, site: BuildContext, spec: RoutedKind, top: int, units: int) -> None:
        super().__init__()
        self.experts, self.top = spec.experts, top
        self.length, self.causal = site.short_length or site.length, site.causal
        self.capacity, self.eval_capacity = spec.capacity, spec.eval_capacity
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
        batch, length, width = x.shape
        if attention_mask is None:
            attention_mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        probs = self._probabilities(x)
        gates, chosen = probs.topk(self.top)
        if self.top > 1:
            gates = gates / gates.sum(-1, keepdim=True)
        votes = (chosen.unsqueeze(-1) == torch.arange(self.experts, device=x.device)).float()
        votes = votes * attention_mask[..., None, None]

        share = (self.capacity if self.training else self.eval_capacity) * self.top / self.experts
        if torch.compiler.is_dynamo_compiling():  # torch 2.11 cannot compile the other form
            room = min(length, math.ceil(share * max(length, self.length)))
        else:  # which keeps the length open in an export
            room = torch.sym_min(length, math.ceil(share * torch.sym_max(length, self.length)))
        # Padding must not give a sequence more room than it has alone.
        tokens = attention_mask.sum(1).clamp(min=self.length)
        own_room = (tokens.double() * share).ceil().clamp(max=room)
        ranks = self._ranks(votes)
        kept = attention_mask.unsqueeze(-1) & (ranks < own_room[:, None, None])
        spare = self.experts * room  # one more seat, for all that are turned away
        seats = torch.where(kept, chosen * room + ranks, spare).flatten(1)
        seats = seats.unsqueeze(-1).expand(-1, -1, width)

        sent = x.unsqueeze(2).expand(-1, -1, self.top, -1).flatten(1, 2)
        seated = x.new_zeros(batch, spare + 1, width).scatter_add(1, seats, sent)[:, :spare]
        by_expert = seated.unflatten(1, (self.experts, room)).transpose(0, 1).flatten(1, 2)
        done = self.activation(by_expert @ self.up) @ self.down
        done = F.pad(done.unflatten(1, (batch, room)).transpose(0, 1).flatten(1, 2), (0, 0, 0, 1))
        answers = done.gather(1, seats).unflatten(1, (length, self.top))
        output = (answers * gates.unsqueeze(-1).to(answers.dtype)).sum(2)
        return output, self._imbalance(votes[:, :, 0], probs, attention_mask)

    def _probabilities(self, x: Tensor) -> Tensor:
        """Return each expert's probability in fp32, as less is unstable (arXiv:2101.03961)."""
        x = x.float()
        if self.training and self.jitter:
            x = x * (1 + self.jitter * (2 * torch.rand_like(x) - 1))
        if x.is_meta or not torch.is_autocast_enabled(x.device.type):
            return F.linear(x, self.router.float()).softmax(-1)
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x, self.router.float()).softmax(-1)

    def _ranks(self, votes: Tensor) -> Tensor:
        """Find each choice's rank in its expert's queue, for votes (batch, length, top, experts).

        All first choices come first, except where that would let a later token affect an earlier.
        """
        queue = votes if self.causal else votes.transpose(1, 2)
        ranks = (queue.flatten(1, 2).cumsum(1).view(queue.shape) * queue).sum(-1).long() - 1
        return ranks if self.causal else ranks.transpose(1, 2)

    def _imbalance(self, first_votes: Tensor, probs: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the load-balancing loss of each sequence."""
        count = attention_mask.sum(1, keepdim=True).clamp(min=1)
        loads = first_votes.sum(1) / count
        mean_probs = (probs * attention_mask.unsqueeze(-1)).sum(1) / count
        return self.balance * self.experts * (loads * mean_probs).sum(1)

    def macs_per_token(self, length: float) -> float:
        """Count the experts at their capacity, since empty seats cost as much as full ones."""
        room = min(self.length, math.ceil(self.capacity * self.top / self.experts * self.length))
        return self.router.numel() + (self.up.numel() + self.down.numel()) * room / self.length
