"""The mixer slot, which moves information between positions.

Its modules have `forward(x, context, positions)`, which returns the output at `positions` (at all
of them for None), alone or with an auxiliary loss.
"""

from typing import Annotated

from pydantic import Field

from budgetlm.model.mixer.attention import Attention
from budgetlm.model.mixer.base import MixerKind
from budgetlm.model.mixer.conv_attention import ConvAttention
from budgetlm.model.mixer.convolution import Convolution
from budgetlm.model.mixer.hybrid import Hybrid
from budgetlm.model.mixer.mamba import Mamba
from budgetlm.model.mixer.synthesizer import Synthesizer
from budgetlm.model.mixer.weighted import Weighted
from budgetlm.model.plugins import OpenTo

MixerSpec = Annotated[
    Attention | ConvAttention | Convolution | Synthesizer | Weighted | Mamba | Hybrid,
    Field(discriminator="kind"),
    OpenTo("mixer", MixerKind),
]
