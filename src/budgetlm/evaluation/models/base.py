"""What fine-tuning needs from a model, wherever it came from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from budgetlm.evaluation.finetune.adapter import TaskAdapter
from budgetlm.evaluation.finetune.batches import Batch
from budgetlm.evaluation.kinds.pooled import PooledHead
from budgetlm.evaluation.results import ModelInfo, Settings
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.objective.scorers import SentenceScorer

Outputs = tuple[Tensor, list[Tensor]]
"""What a module computes for a batch, and its auxiliary losses."""


class Backbone(nn.Module, ABC):
    width: int

    @abstractmethod
    def forward(self, batch: Batch) -> Outputs:
        """States of shape (rows, length, width)."""

    @abstractmethod
    def word_table(self) -> nn.Module | None:
        """The module that looks token ids up."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def keep_first_only(self) -> None:
        """From now on only the first token's state is read, so the others may be left out."""

    def pooler(self) -> nn.Linear | None:
        """A pretrained layer over the first token's state, as BERT has."""
        return None


class TaskModel(nn.Module):
    def __init__(self, backbone: Backbone, adapter: TaskAdapter, settings: Settings) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = adapter.head(backbone.width, settings)
        if isinstance(self.head, PooledHead) and settings.pooling == "first":
            backbone.keep_first_only()
            if (pooler := backbone.pooler()) is not None:
                self.head.dense.load_state_dict(pooler.state_dict())

    def forward(self, batch: Batch) -> Outputs:
        states, losses = self.backbone(batch)
        # Half precision would round a regression's answers to two or three digits.
        with torch.autocast(states.device.type, enabled=False):
            return self.head(states.float(), batch.attention_mask), losses


class EvalModel(ABC):
    """A model under evaluation."""

    info: ModelInfo
    tokenizer: Tokenizer
    pad_id: int
    width: int

    @abstractmethod
    def backbone(self, dropout: float) -> Backbone:
        """A copy to fine-tune. An untrained model's weights are drawn anew each time."""

    @abstractmethod
    def scorer(self) -> SentenceScorer:
        """The model with its pretraining head. Raises `UserError` if it has none."""

    def finished(self, task: Task) -> nn.Module:
        """The model with the head that it came with, from a batch to `Outputs`."""
        raise NotImplementedError

    def max_length(self, settings: Settings) -> int:
        return min(settings.max_length, self.info.max_length or settings.max_length)


def model_hash(tokenizer: Tokenizer, shape: str, weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256((tokenizer.to_str() + shape).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
