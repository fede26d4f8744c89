from typing import Literal

from torch import Tensor, nn

from budgetlm.model.mixer.base import MixerKind
from budgetlm.model.mixer.depthwise import shifted
from budgetlm.model.site import Context, Site, pick, without_padding
from budgetlm.spec import Count


class Pooling(MixerKind):
    kind: Literal["pooling"] = "pooling"
    window: Count = 3

    def build(self, site: Site) -> nn.Module:
        if self.window > site.length:
            raise ValueError("model.mixer.window is longer than a row; lower it")
        return Pool(self.window, site.causal)


class Pool(nn.Module):
    def __init__(self, window: int, causal: bool) -> None:
        super().__init__()
        self.window, self.causal = window, causal

    def forward(self, x: Tensor, context: Context, at: Tensor | None) -> Tensor:
        seen = shifted(without_padding(x, context.real), self.window, self.causal)
        return pick(sum(seen) / self.window - x, at)
