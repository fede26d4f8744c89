from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.flops import macs_per_token
from budgetlm.model.position.base import waves
from budgetlm.model.residual.base import Residual
from budgetlm.model.site import BuildContext, ForwardContext, normal_parameter, pick
from budgetlm.model.stack.base import BlockAt, StackKind, refuse_overrides, through

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec

GATE_BIAS = 2.0
"""It starts each gate nearly shut (Parisotto et al., arXiv:1910.06764)."""


class Universal(StackKind):
    """One block run many times, told the position and step (Dehghani et al., arXiv:1807.03819).

    This is the form in the configuration of Narang et al.: a fixed number of steps with no halting,
    a learned signal for each step, GRU gates in place of the residual sums, and a plain block
    before and after. The signals are scaled to the size at which embeddings start.
    """

    obeys_mask: ClassVar[bool] = True

    kind: Literal["universal"] = "universal"
    steps: Annotated[int, Field(gt=0, le=2048)] | None = None
    """How often the block runs. Left open, it is twice `model.depth`: Narang's 24 at 12."""

    def check(self, model: "ModelSpec") -> None:
        refuse_overrides(model)

    def build(self, site: BuildContext, block_at: BlockAt) -> nn.Module:
        return UniversalStack(site, block_at, self.steps or 2 * site.depth)


class GatedResidual(Residual):
    """Joins a branch to the stream through a GRU's gates, and keeps the model's own norm."""

    def __init__(self, site: BuildContext, inner: Residual) -> None:
        super().__init__(site)
        self.inner = inner
        self.from_branch = site.linear(site.width, 3 * site.width)
        self.from_stream = site.linear(site.width, 2 * site.width)
        self.from_reset = site.linear(site.width, site.width)
        self.shut = nn.Parameter(torch.full((site.width,), GATE_BIAS))

    def enter(self, x: Tensor) -> Tensor:
        return self.inner.enter(x)

    def leave(self, x: Tensor, branch: Tensor) -> Tensor:
        reset, update, new = self.from_branch(branch).chunk(3, dim=-1)
        own_reset, own_update = self.from_stream(x).chunk(2, dim=-1)
        new = F.tanh(new + self.from_reset(F.sigmoid(reset + own_reset) * x))
        return self.inner.leave(x, F.sigmoid(update + own_update - self.shut) * (new - x))


class UniversalStack(nn.Module):
    def __init__(self, site: BuildContext, block_at: BlockAt, steps: int) -> None:
        super().__init__()
        self.before, self.block, self.after = map(block_at, (0, site.depth - 1, site.depth - 1))
        self.block.around_mixer = GatedResidual(site, self.block.around_mixer)
        if self.block.around_ffn is not None:
            self.block.around_ffn = GatedResidual(site, self.block.around_ffn)
        self.scale = 1.0 if site.init.unit_tables else site.init.std
        self.signals = normal_parameter(steps, site.width, std=self.scale * site.width**-0.5)

    def forward(
        self, x: Tensor, context: ForwardContext, positions: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        losses: list[Tensor] = []
        timing = self.scale * waves(x.shape[1], x.shape[2], x.device).to(x.dtype)
        timing = context.mask.restarted(timing)
        x = through([self.before], x, context, losses)
        for signal in self.signals:
            x = through([self.block], x + (timing + signal), context, losses)
        return pick(through([self.after], x, context, losses), positions), losses

    def macs_per_token(self, length: float) -> float:
        plain = macs_per_token(self.before, length) + macs_per_token(self.after, length)
        return plain + len(self.signals) * macs_per_token(self.block, length)
