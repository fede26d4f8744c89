"""COGS: each word's first token predicts four tags and points at its parent."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from budgetlm.evaluation.finetune.adapter import NEVER, TaskAdapter, as_sequence, linear
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.cogs import Tags
from budgetlm.evaluation.tasks.examples import Example


class CogsHead(nn.Module):
    """Logits for every tag, then for every token as the parent (the paper's attention head)."""

    def __init__(self, width: int, tags: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.tags = linear(width, tags)
        self.child, self.parent = linear(width, width), linear(width, width)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.dropout(states)
        parents = self.child(states) @ self.parent(states).mT / states.shape[-1] ** 0.5
        return torch.cat([self.tags(states), parents], dim=-1)


class CogsAdapter(TaskAdapter):
    """A token's targets are: whether it starts a word, the four tags, and its parent's token."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, train: Sequence[Example]) -> None:
        super().__init__(tokenizer, max_length)
        seen = {tags[1:] for example in train for tags in example.label}
        self.names = [sorted({*field}) for field in zip(*seen, strict=True)]
        self.ids = [{name: index for index, name in enumerate(names)} for names in self.names]

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        items = []
        for index, encoding in enumerate(self.tokenise([e.texts for e in examples], truncate=True)):
            example = examples[index]
            words = re.finditer(r"\S+", example.texts[0])
            starts = [encoding.char_to_token(word.start()) for word in words]
            target = np.zeros((len(encoding), 6), dtype=np.int16)
            for start, (parent, *tags) in zip(starts, example.label, strict=True):
                # A word cut off the end gets no answer, so its sentence is scored as wrong.
                if start is not None:
                    ids = [known.get(tag, 0) for known, tag in zip(self.ids, tags, strict=True)]
                    target[start] = (1, *ids, start if starts[parent] is None else starts[parent])
            items.append(Item(index, (as_sequence(encoding),), target))
        return items

    def head(self, width: int, settings: Settings) -> nn.Module:
        return CogsHead(width, sum(map(len, self.names)), settings.dropout)

    def _fields(self, outputs: Tensor, starts: Tensor) -> list[Tensor]:
        *tags, parents = outputs.split([*map(len, self.names), starts.shape[1]], dim=-1)
        return [*tags, parents.masked_fill(~starts[:, None, :], NEVER)]

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        starts = batch.targets[..., 0] == 1
        wanted = batch.targets[starts][:, 1:].unbind(1)
        fields = zip(self._fields(outputs, starts), wanted, strict=True)
        return torch.stack([F.cross_entropy(logits[starts], ids) for logits, ids in fields]).mean()

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        fields = self._fields(outputs, batch.targets[..., 0] == 1)
        return list(torch.stack([logits.argmax(-1) for logits in fields], dim=-1).cpu().numpy())

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        sentences = []
        for item, chosen in zip(items, readings, strict=True):
            starts = np.flatnonzero(item.target[:, 0])
            word_at = {token: word for word, token in enumerate(starts.tolist())}
            words = []
            for *ids, parent in chosen[starts].tolist():
                tags = (names[index] for names, index in zip(self.names, ids, strict=True))
                words.append(Tags(word_at.get(parent, -1), *tags))
            sentences.append(tuple(words))
        return sentences
