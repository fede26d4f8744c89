"""Extractive answers: a span of a passage, which is read through sliding windows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor, nn
from torchmetrics.functional.text import squad

from budgetlm.evaluation.finetune.adapter import NEVER, TaskAdapter, as_sequence, linear
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.kinds.base import Metric, TaskKind, TransformersCall, Values
from budgetlm.evaluation.models.base import Backbone
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.examples import Example, Span
from budgetlm.evaluation.tasks.suites import Task

# These are the defaults of BERT's SQuAD script.
_QUESTION_TOKENS = 64
_STEP = 128
_ANSWER_TOKENS = 30


@dataclass(frozen=True, slots=True)
class Window(Item):
    """The question with a part of its passage.

    Its target marks the tokens that start and end an answer, or token 0 if none is in view.
    """

    first: int
    """The position of the passage's first token."""
    offsets: np.ndarray
    """The characters at which each of the passage's tokens starts and ends: (tokens, 2)."""


class SpanHead(nn.Module):
    """Gives each token a logit for starting the answer and one for ending it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = linear(width, 2)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        return self.out(states)


class SpanAdapter(TaskAdapter):
    """Splits a passage into windows, and answers with the best span in any of them."""

    truncates = False

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        encodings = self.tokenise([example.texts for example in examples])
        return [
            window
            for index, encoding in enumerate(encodings)
            for window in self._windows(index, examples[index], encoding)
        ]

    def _windows(self, index: int, example: Example, encoding: Encoding) -> Iterator[Window]:
        sequence, offsets = as_sequence(encoding), np.array(encoding.offsets, dtype=np.int32)
        part = np.array([-1 if part is None else part for part in encoding.sequence_ids])
        question, passage = np.flatnonzero(part == 0), np.flatnonzero(part == 1)
        if not len(passage):
            return
        question = question[: min(_QUESTION_TOKENS, self.max_length // 2)]
        frame = np.union1d(np.flatnonzero(part == -1), question)
        room = self.max_length - len(frame)
        # Windows overlap by half or more, so any answer of up to half a window is whole in one.
        step = max(1, min(_STEP, room // 2))
        golds = [_tokens_of(span, offsets[passage]) for span in example.spans]
        first = int(np.searchsorted(frame, passage[0]))
        for start in range(0, max(len(passage) - room, 0) + step, step):
            seen = passage[start : start + room]
            kept = np.union1d(frame, seen)
            target = np.zeros((len(kept), 2), dtype=bool)
            for gold in golds:
                if gold and start <= gold[0] and gold[1] < start + room:
                    target[first + gold[0] - start, 0] = target[first + gold[1] - start, 1] = True
            target[0] |= not target.any()
            yield Window(index, (sequence[:, kept],), target, first, offsets[seen])

    def head(self, backbone: Backbone, settings: Settings) -> nn.Module:
        return SpanHead(backbone.width)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return a cross-entropy in which every marked mention of the answer counts as right."""
        everywhere = outputs.masked_fill(~batch.attention_mask[..., None], NEVER).logsumexp(1)
        marked = outputs.masked_fill(batch.targets == 0, NEVER).logsumexp(1)
        return (everywhere - marked).mean()

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        return list(outputs.cpu().numpy())

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        best = [(-np.inf, "")] * len(examples)
        for window, logits in zip(items, readings, strict=True):
            assert isinstance(window, Window)
            example = examples[window.example]
            logits = logits[window.first : window.first + len(window.offsets)]
            if example.candidates:
                score, (start, end) = _best_candidate(logits, window.offsets, example.candidates)
            else:
                score, (start, end) = _best_span(logits, window.offsets)
            if score > best[window.example][0]:
                best[window.example] = (score, example.texts[1][start:end].strip())
        return [answer for _, answer in best]


def _tokens_of(span: Span, offsets: np.ndarray) -> Span | None:
    """Return the first and last token that overlap a span of characters."""
    inside = np.flatnonzero((offsets[:, 1] > span[0]) & (offsets[:, 0] < span[1]))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None


def _best_span(logits: np.ndarray, offsets: np.ndarray) -> tuple[float, Span]:
    scores = logits[:, 0, None] + logits[None, :, 1]
    length = np.arange(len(logits))[None, :] - np.arange(len(logits))[:, None]
    scores[(length < 0) | (length >= _ANSWER_TOKENS)] = -np.inf
    first, last = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[first, last]), (offsets[first, 0], offsets[last, 1])


def _best_candidate(
    logits: np.ndarray, offsets: np.ndarray, candidates: Sequence[Span]
) -> tuple[float, Span]:
    scored = [(-np.inf, (0, 0))]
    for span in candidates:
        whole = offsets[0, 0] <= span[0] and span[1] <= offsets[-1, 1]
        if whole and (tokens := _tokens_of(span, offsets)):
            scored.append((float(logits[tokens[0], 0] + logits[tokens[1], 1]), span))
    return max(scored)


def _squad_metric(key: str, predictions: Values, references: Values) -> float:
    def of_row(prediction: str, accepted: Sequence[str]) -> float:
        target: Any = {"id": "", "answers": {"text": list(accepted)}}
        return float(squad({"id": "", "prediction_text": prediction}, target)[key]) / 100

    # Row by row, because torchmetrics would keep the running sum in float32.
    return fmean(map(of_row, predictions, references))


class SpanKind(TaskKind):
    """A label is the accepted answers, each of which is a span of the second text."""

    name = "span"
    adapter = SpanAdapter
    metrics: ClassVar[Mapping[str, Metric]] = {
        "exact_match": partial(_squad_metric, "exact_match"),
        "answer_f1": partial(_squad_metric, "f1"),
    }
    value_types = (str, list[str])
    transformers_class = "AutoModelForQuestionAnswering"

    def wrap_transformers(self, model: Any, task: Task) -> TransformersCall:
        def call(inputs: dict[str, Tensor], items: int) -> Tensor:
            found = model(**inputs)
            return torch.stack([found.start_logits, found.end_logits], dim=-1)

        return call
