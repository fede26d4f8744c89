"""Which tokens each token may see."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Mask:
    """Padding, documents, a window and causality.

    The model takes one wherever it takes an `attention_mask`, which alone describes only padding.
    """

    attention_mask: Tensor | None = None
    """(batch, length), False at padding. None if there is no padding."""
    document_ids: Tensor | None = None
    """(batch, length): a run of equal ids is one document, and is encoded as if it were alone."""
    window: int | None = None
    """How many tokens to each side attention sees. Convolutions keep their own reach."""
    causal: bool = False
    """Whether later tokens are hidden. The encoder sets this, since it is fixed at building."""

    @property
    def is_local(self) -> bool:
        """Whether there are documents or a window, which not every component can obey."""
        return self.document_ids is not None or self.window is not None

    def visible(
        self, length: int, device: torch.device, positions: Tensor | None = None, stride: int = 1
    ) -> Tensor | None:
        """Return the keys that each query sees, (batch or 1, 1, queries or 1, keys); None for all.

        The queries stand at `positions`, or everywhere. One position stands for `stride` tokens.
        """
        if not (self.causal or self.is_local):
            return None if self.attention_mask is None else self.attention_mask[:, None, None]
        keys = torch.arange(length, device=device)
        distances = keys - (keys[None] if positions is None else positions).unsqueeze(-1)
        conditions = [distances <= 0] if self.causal else []
        if self.attention_mask is not None:
            conditions.append(self.attention_mask.unsqueeze(1))
        if self.window is not None:
            conditions.append(stride * distances.abs() <= self.window)
        if (documents := self.document_ids) is not None:
            of_queries = documents if positions is None else documents.gather(1, positions)
            conditions.append(of_queries.unsqueeze(2) == documents.unsqueeze(1))
        visible, *others = conditions
        for condition in others:
            visible = visible & condition
        if self.is_local:  # Padding could otherwise see nothing, for which some kernels give NaN.
            visible = visible | (distances == 0)
        return visible.unsqueeze(1)

    def restarted(self, table: Tensor) -> Tensor:
        """Read a table of positions (length, width) from its start again in each document."""
        if (documents := self.document_ids) is None:
            return table
        index = torch.arange(documents.shape[1], device=documents.device)
        starts = index * F.pad(documents[:, 1:] != documents[:, :-1], (1, 0))
        return table[index - starts.cummax(1).values]


def as_mask(attention_mask: Mask | Tensor | None) -> Mask:
    return attention_mask if isinstance(attention_mask, Mask) else Mask(attention_mask)


def documents_keyword(mask: Mask) -> dict[str, Tensor]:
    """Name the documents only if there are any, since not every module takes that keyword."""
    return {} if mask.document_ids is None else {"document_ids": mask.document_ids}
