"""What replaced-token detection adds to a model (Clark et al., arXiv:2003.10555)."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from budgetlm.model.encoder import Encoder, LanguageModel
from budgetlm.model.head.base import Head
from budgetlm.model.site import BuildContext, ForwardContext
from budgetlm.spec import Spec


class Generator(Spec):
    """A narrower copy of the stack, which shares the encoder's embedding and positions."""

    share: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    """Of the width, the FFN's width and the heads. ELECTRA-Base has a third."""


class GeneratorStack(nn.Module):
    def __init__(
        self, site: BuildContext, own: BuildContext, stack: nn.Module, final: nn.Module
    ) -> None:
        super().__init__()
        self.narrow = site.linear(site.width, own.width)
        self.heads, self.stack = own.heads, stack
        self.final = final
        self.widen = site.linear(own.width, site.width)

    def forward(
        self, x: Tensor, context: ForwardContext, positions: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        if context.bias is not None:
            context = context._replace(bias=context.bias[: self.heads])
        x, losses = self.stack(self.narrow(x).to(x.dtype), context, positions)
        return self.widen(self.final(x)), losses


class DetectingModel(LanguageModel):
    """The generator predicts masked tokens. The encoder learns to tell which ones it made up."""

    def __init__(
        self, site: BuildContext, encoder: Encoder, head: Head, generator: GeneratorStack
    ) -> None:
        super().__init__(encoder, head)
        self.generator = generator
        self.detector = nn.Sequential(
            site.linear(site.width, site.width), nn.GELU(), nn.Linear(site.width, 1)
        )

    def states(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        segments: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        return self.generator(*self.encoder.embed(ids, attention_mask, segments), positions)

    def detect(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        """(batch, length): the logit that each token was replaced. Also the auxiliary losses."""
        hidden, losses = self.encoder.encode(ids)
        return self.detector(hidden).squeeze(-1), losses
