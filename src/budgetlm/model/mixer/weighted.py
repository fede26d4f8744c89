from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from budgetlm.model.activations import Activation
from budgetlm.model.ffn.dense import DenseFFN
from budgetlm.model.flops import macs_per_token
from budgetlm.model.mixer.attention import SelfAttention
from budgetlm.model.mixer.base import AttendingKind
from budgetlm.model.site import BuildContext, ForwardContext


class Weighted(AttendingKind):
    """The Weighted Transformer's branches (Ahmed et al., arXiv:1711.02132).

    Each head is projected, weighted and passed through one shared FFN, and a second weighting sums
    the results. It holds the block's FFN, so it goes with `model.ffn.kind = "none"`. The weights
    are softmaxes where the paper projects them onto the simplex, and have no schedule of their own.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["weighted"] = "weighted"
    activation: Activation = "relu"
    """The activation of the shared FFN."""

    def build(self, site: BuildContext) -> nn.Module:
        return Branches(site, self.activation)


class Branches(nn.Module):
    def __init__(self, site: BuildContext, activation: Activation) -> None:
        super().__init__()
        self.attention = SelfAttention(site, ends_branch=False)
        self.ffn = DenseFFN(site, activation)
        self.before = nn.Parameter(torch.zeros(site.heads))
        self.after = nn.Parameter(torch.zeros(site.heads))

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        output, heads = self.attention.output, self.attention.heads(x, context, positions)
        by_head = output.weight.unflatten(1, self.attention.head_shape)
        branches = torch.einsum("bqhd,whd->bqhw", heads, by_head * self.before.softmax(0)[:, None])
        if output.bias is not None:
            branches = branches + output.bias
        hidden = self.ffn.activation(self.ffn.up(branches))
        # The second matrix is linear, so it can wait for the sum.
        return self.ffn.down((hidden * self.after.softmax(0)[:, None]).sum(2))

    def macs_per_token(self, length: float) -> float:
        up, down = macs_per_token(self.ffn.up, length), macs_per_token(self.ffn.down, length)
        return macs_per_token(self.attention, length) + len(self.before) * up + down
