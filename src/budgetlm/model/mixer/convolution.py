from typing import Annotated, ClassVar, Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.mixer.base import MixerKind
from budgetlm.model.mixer.depthwise import depthwise, shifted
from budgetlm.model.site import (
    BuildContext,
    ForwardContext,
    normal_parameter,
    pick,
    without_padding,
)
from budgetlm.spec import Count


class Convolution(MixerKind):
    """Lightweight or dynamic convolution in place of attention (Wu et al., arXiv:1901.10430).

    A gated unit, a depthwise convolution whose taps sum to 1, and a projection. The paper widens
    its kernels with depth; like Narang et al., this keeps one size.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["convolution"] = "convolution"
    dynamic: bool = False
    """Predict each position's kernel from its own vector."""
    reach: Annotated[int, Field(ge=1, le=64)] = 4
    """The neighbours on each side: 4 makes nine taps. A causal model has them all on the left."""
    kernels: Count | None = None
    """The number of distinct kernels that the channels share. Left open, it is `model.heads`."""

    def build(self, site: BuildContext) -> nn.Module:
        kernels, taps = self.kernels or site.heads, 2 * self.reach + 1
        if site.width % kernels:
            raise ValueError(
                f"{kernels} kernels do not divide a width of {site.width}; set model.mixer.kernels"
            )
        return GatedConvolution(
            site, (DynamicTaps if self.dynamic else FixedTaps)(site, taps, kernels)
        )


class GatedConvolution(nn.Module):
    def __init__(self, site: BuildContext, convolve: nn.Module) -> None:
        super().__init__()
        self.gated = site.linear(site.width, 2 * site.width)
        self.convolve = convolve
        self.output = site.linear(site.width, site.width, ends_branch=True)

    def forward(self, x: Tensor, context: ForwardContext, positions: Tensor | None) -> Tensor:
        x = without_padding(F.glu(self.gated(x)), context.attention_mask)
        return self.output(pick(self.convolve(x, context.mask.document_ids), positions))


class FixedTaps(nn.Module):
    def __init__(self, site: BuildContext, taps: int, kernels: int) -> None:
        super().__init__()
        self.causal, self.width = site.causal, site.width
        self.logits = normal_parameter(taps, kernels, std=(2 / (taps + kernels)) ** 0.5)
        self.dropout = nn.Dropout(site.dropout)

    def forward(self, x: Tensor, document_ids: Tensor | None) -> Tensor:
        taps = self.dropout(self.logits.softmax(0))
        taps = taps.repeat_interleave(self.width // taps.shape[1], 1)
        return depthwise(x, taps, self.causal, document_ids)

    def macs_per_token(self, length: float) -> float:
        return len(self.logits) * self.width


class DynamicTaps(nn.Module):
    def __init__(self, site: BuildContext, taps: int, kernels: int) -> None:
        super().__init__()
        self.causal, self.shape = site.causal, (taps, kernels, 1)
        self.logits = site.linear(site.width, taps * kernels)
        self.dropout = nn.Dropout(site.dropout)

    def forward(self, x: Tensor, document_ids: Tensor | None) -> Tensor:
        count, kernels, _ = self.shape
        taps = self.dropout(self.logits(x).unflatten(-1, self.shape).softmax(2))
        neighbours = shifted(x, count, self.causal, document_ids)
        seen = [each.unflatten(-1, (kernels, -1)) for each in neighbours]
        # Indexed, because with `unbind` torch 2.13's Inductor gives x a wrong gradient on a CPU.
        local = seen[0] * taps[:, :, 0]
        for number in range(1, count):
            local = local.addcmul(seen[number], taps[:, :, number])
        return local.flatten(2)
