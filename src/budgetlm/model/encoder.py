"""The built slots, joined."""

from torch import Tensor, nn

from budgetlm.model.embedding.base import Embedding
from budgetlm.model.head.base import Head
from budgetlm.model.head.losses import Sample, summed_loss
from budgetlm.model.position.base import Positions
from budgetlm.model.site import ForwardContext


class Encoder(nn.Module):
    def __init__(
        self, embedding: Embedding, position: Positions, stack: nn.Module, final: nn.Module
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.position = position
        self.stack = stack
        self.final = final

    def forward(
        self, ids: Tensor, attention_mask: Tensor | None = None, segments: Tensor | None = None
    ) -> Tensor:
        """(batch, length, width) for ids (batch, length). `attention_mask` is False at padding."""
        return self.encode(ids, attention_mask, segments)[0]

    def encode(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        segments: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Hidden states at the positions `positions` (batch, count), and the blocks' auxiliary losses."""
        x, losses = self.stack(*self.embed(ids, attention_mask, segments), positions)
        return self.final(x), losses

    def embed(
        self, ids: Tensor, attention_mask: Tensor | None, segments: Tensor | None
    ) -> tuple[Tensor, ForwardContext]:
        length = ids.shape[1]
        x = self.embedding(ids, attention_mask, segments, self.position.offsets(length, ids.device))
        position, device = self.position, ids.device
        return x, ForwardContext(
            attention_mask, position.rotation(length, device), position.bias(length, device)
        )


class LanguageModel(nn.Module):
    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def states(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        segments: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """What the head reads, and the auxiliary losses."""
        return self.encoder.encode(ids, attention_mask, segments, positions)

    def forward(
        self, ids: Tensor, positions: Tensor, targets: Tensor, sample: Sample | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The cross-entropy summed over the positions `positions`, and the auxiliary losses."""
        hidden, losses = self.states(ids, positions=positions)
        table = self.encoder.embedding.table
        if sample is None:
            return self.head.loss(hidden, table, targets), losses
        return summed_loss(*self.head.scores(hidden, table, targets, sample)), losses

    def logits(
        self, ids: Tensor, positions: Tensor | None = None, attention_mask: Tensor | None = None
    ) -> Tensor:
        return self.head(
            self.states(ids, attention_mask, positions=positions)[0], self.encoder.embedding.table
        )
