"""An objective whose model has a module, a parameter and a buffer between encoder and head."""

from typing import Literal

import torch
from torch import nn

from budgetlm.model.assembly import assemble
from budgetlm.model.encoder import LanguageModel
from budgetlm.objective.masked import Masking


class Refining(LanguageModel):
    def __init__(self, plain, width):
        super().__init__(plain.encoder, plain.head)
        self.refine, self.shift = nn.Linear(width, width), nn.Parameter(torch.randn(width))
        self.register_buffer("scale", torch.rand(width))

    def states(self, *inputs):
        hidden, losses = super().states(*inputs)
        return self.scale * self.refine(hidden) + self.shift, losses


def assemble_refining(spec):
    return Refining(assemble(spec), spec.width)


class Refined(Masking):
    assemble = staticmethod(assemble_refining)

    kind: Literal["refined"] = "refined"
