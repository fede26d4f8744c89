"""What replaced-token detection adds to a model (Clark et al., arXiv:2003.10555)."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from budgetlm.model.assembly import assemble, build_context, build_layers
from budgetlm.model.encoder import Encoder, LanguageModel
from budgetlm.model.head.base import Head
from budgetlm.model.mask import Mask
from budgetlm.model.old_names import takes_old_keywords
from budgetlm.model.site import BuildContext, ForwardContext

if TYPE_CHECKING:
    from budgetlm.model.architecture import ModelSpec


class GeneratorStack(nn.Module):
    """A narrower copy of the stack, between projections from and to the encoder's width."""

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
            context = context.replace(bias=context.bias[: self.heads])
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

    @takes_old_keywords
    def states(
        self,
        ids: Tensor,
        attention_mask: Mask | Tensor | None = None,
        segments: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        return self.generator(*self.encoder.embed(ids, attention_mask, segments), positions)

    def detect(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logit that each token was replaced, and the auxiliary losses."""
        hidden, losses = self.encoder.encode(ids)
        return self.detector(hidden).squeeze(-1), losses


def assemble_detector(spec: "ModelSpec") -> LanguageModel:
    """Build the encoder and its head, then the generator and the detector."""
    assert spec.generator is not None
    plain, share, site = assemble(spec), spec.generator.share, build_context(spec, spec.ffn_width)
    narrow = build_context(spec, spec.ffn_width, share)
    generator = GeneratorStack(site, narrow, *build_layers(spec, share))
    return DetectingModel(site, plain.encoder, plain.head, generator)
