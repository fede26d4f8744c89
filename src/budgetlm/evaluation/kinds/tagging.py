"""What the kinds share that tag each word of a text: their input, head and loss."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from budgetlm.errors import UserError
from budgetlm.evaluation.baselines import commonest
from budgetlm.evaluation.finetune.adapter import Labelled, TaskAdapter, as_sequence, linear
from budgetlm.evaluation.finetune.batches import Batch, Item
from budgetlm.evaluation.finetune.windows import windows_on
from budgetlm.evaluation.kinds.base import TaskKind, Values
from budgetlm.evaluation.models.base import Backbone
from budgetlm.evaluation.results import Settings
from budgetlm.evaluation.tasks.custom_files import CustomRows, require_rows
from budgetlm.evaluation.tasks.data import Rows
from budgetlm.evaluation.tasks.examples import Example, Span
from budgetlm.evaluation.tasks.labels import MAX_CLASSES
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.evaluation.tasks.tagged import TaggedFile, as_text

TAG, WEIGHT, START, END = range(4)
"""The fields of a token's target. A token that its window does not answer for has no span."""
WHOLE_WEIGHT = 1000
"""Targets are integers, so a weight is in thousandths."""
LATER_WEIGHT = 100
"""The weight of a word's later tokens. They decide nothing, and one link may have dozens."""


def marks_pieces(tokenizer: Tokenizer) -> bool:
    """Say whether a token that goes on with a word has a mark, such as WordPiece's ##."""
    return bool(getattr(tokenizer.model, "continuing_subword_prefix", None))


class Word(NamedTuple):
    """A word of a text, with the tag of its first token and that tag's probability."""

    start: int
    end: int
    tag: str
    probability: float


class TagHead(nn.Module):
    """transformers' usual token classifier."""

    def __init__(self, width: int, tags: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.out = nn.Dropout(dropout), linear(width, tags)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        return self.out(self.dropout(states))


class TaggingAdapter(TaskAdapter):
    """Gives a word its first token's tag.

    Training its later tokens can cost accuracy. It is left out where the tokenizer marks them,
    since transformers' pipeline then joins them by that mark. Otherwise it needs their tags.
    An example's `spans` are its words. A long text is always read in windows.
    """

    truncates: ClassVar[bool] = False
    strips: ClassVar[bool] = False

    def continued(self, tag: str) -> str:
        """Return the tag of a word's later tokens."""
        return tag

    def spans(self, words: Sequence[Word]) -> Sequence[Word]:
        """Return what `predict` shows of a text's words."""
        return words

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        # Training has no line breaks or tabs. Each becomes one space, so no offset moves.
        texts = [re.sub(r"\s", " ", example.texts[0]) for example in examples]
        indexes = {name: index for index, name in enumerate(self.classes)}
        weights, items = self.fitted.get("weights", {}), []
        later_weight = 0 if marks_pieces(self.tokenizer) else LATER_WEIGHT
        for number, encoding in enumerate(self.tokenise([(text,) for text in texts])):
            example, sequence = examples[number], as_sequence(encoding)
            target = np.zeros((len(encoding), 4), dtype=np.int32)
            ends, before = [end for _, end in example.spans], None
            for token, (start, end) in enumerate(encoding.offsets):
                if not (piece := texts[number][start:end].lstrip()):
                    continue
                target[token, START:] = (start := end - len(piece)), end
                if example.label and (word := bisect_right(ends, start)) < len(ends):
                    tag = example.label[word]
                    weight = later_weight if word == before else WHOLE_WEIGHT
                    tag, before = self.continued(tag) if word == before else tag, word
                    target[token, :START] = indexes[tag], weight * weights.get(tag, 1)
            for tokens, own in windows_on(encoding, self.max_length)[0]:
                items.append(Item(number, (sequence[:, tokens],), target[tokens] * own[:, None]))
        return items

    def head(self, backbone: Backbone, settings: Settings) -> nn.Module:
        return TagHead(backbone.width, len(self.classes), settings.dropout)

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        tags, weights = batch.targets[..., TAG].flatten(), batch.targets[..., WEIGHT].flatten()
        losses = F.cross_entropy(outputs.flatten(0, 1), tags, reduction="none")
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    def read(self, outputs: Tensor, batch: Batch) -> list[Any]:
        probabilities, tags = outputs.softmax(-1).max(-1)
        return list(torch.stack([tags, probabilities], dim=-1).cpu().numpy())

    def answers(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Any]:
        answers = []
        for example, tokens in zip(examples, self._tokens(examples, items, readings), strict=True):
            ends = [token.end for token in tokens]
            # A word of which the tokenizer keeps nothing gets the first class.
            first = (tokens[bisect_right(ends, start) :][:1] for start, _ in example.spans)
            tags = (
                found[0].tag if found and found[0].start < end else self.classes[0]
                for found, (_, end) in zip(first, example.spans, strict=True)
            )
            answers.append(tuple(tags))
        return answers

    def predictions(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[Labelled]:
        found = zip(examples, self._tokens(examples, items, readings), strict=True)
        return [(self._shown(example.texts[0], tokens), None) for example, tokens in found]

    def _shown(self, text: str, tokens: Sequence[Word]) -> list[dict[str, Any]]:
        return [
            {"start": start, "end": end, "text": text[start:end], "label": tag, "probability": p}
            for start, end, tag, p in self.spans(list(_words(text, tokens)))
        ]

    def _tokens(
        self, examples: Sequence[Example], items: Sequence[Item], readings: Sequence[Any]
    ) -> list[list[Word]]:
        """Gather each example's tokens from its windows."""
        tokens: list[list[Word]] = [[] for _ in examples]
        for item, reading in zip(items, readings, strict=True):
            pairs = zip(item.target[:, START:].tolist(), reading.tolist(), strict=False)
            tokens[item.example] += [
                Word(start, end, self.classes[int(tag)], probability)
                for (start, end), (tag, probability) in pairs
                if end
            ]
        return tokens


def _words(text: str, tokens: Sequence[Word]) -> Iterator[Word]:
    """Join the tokens that share a character, or that meet inside a word."""
    word = None
    for token in tokens:
        if word and (
            token.start < word.end or (token.start == word.end and _inside(text, word.end))
        ):
            word = word._replace(end=max(word.end, token.end))
            continue
        if word:
            yield word
        word = token
    if word:
        yield word


def _inside(text: str, place: int) -> bool:
    """Thai, Chinese and others have no spaces, so there any token may begin a word."""
    before, after = (unicodedata.category(each)[0] for each in text[place - 1 : place + 1])
    has_spaces = ord(text[place]) < 0x0E00 or 0x1E00 <= ord(text[place]) < 0x2000
    is_joined = after == "M" or "\u200d" in text[place - 1 : place + 1]
    return is_joined or (has_spaces and before in "LMN" and after in "LN")


def word_accuracy(predictions: Values, references: Values) -> float:
    pairs = zip(words_of(predictions), words_of(references), strict=True)
    return sum(found == right for found, right in pairs) / len(words_of(references))


def words_of(sentences: Values) -> list[str]:
    return [tag for sentence in sentences for tag in sentence]


def tagged_rows(
    files: Sequence[TaggedFile],
    classes: Sequence[str],
    rewritten: Callable[[Sequence[str]], tuple[str, ...]] = tuple,
) -> CustomRows:
    """Turn sentences into examples, whose label is the name of each word's tag."""
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"There are {len(classes):,} different tags, and the limit is {MAX_CLASSES:,}. Check "
            "--label-column. A table needs a name that ends in .csv, .tsv or .jsonl."
        )
    splits = []
    for path, sentences, skipped in files:
        joined = [(*as_text(sentence.words), sentence.tags) for sentence in sentences]
        examples = [Example((text,), rewritten(tags), spans=spans) for text, spans, tags in joined]
        require_rows(path, examples, skipped)
        splits.append(Rows(examples, skipped.count))
    return CustomRows(splits, classes=tuple(classes))


class TaggingKind(TaskKind):
    """The base of kinds whose label is a tag for each word."""

    value_types = (list[str], list[str])
    takes_class_weights = True

    def fit(self, task: Task, train: Sequence[Example], settings: Settings) -> dict[str, Any]:
        """Weigh by a root of the frequency. Its inverse would tag far too many words as rare."""
        if not settings.class_weights:
            return {}
        counts = Counter(words_of([example.label for example in train]))
        most = max(counts.values())
        return {"weights": {tag: (most / count) ** 0.5 for tag, count in counts.items()}}

    def is_collapsed(self, predictions: Values) -> bool:
        return super().is_collapsed(words_of(predictions))

    def majority_answers(
        self, train: Sequence[Example], scored: Sequence[Example]
    ) -> Values | None:
        """Give each word the tag that it has most often in training, or else the commonest tag."""
        if not train:
            return None
        seen = defaultdict(list)
        for example in train:
            for span, tag in zip(example.spans, example.label, strict=True):
                seen[_word(example, span)].append(tag)
        usual = {word: commonest(tags) for word, tags in seen.items()}
        other = commonest(words_of([example.label for example in train]))
        return [
            tuple(usual.get(_word(each, span), other) for span in each.spans) for each in scored
        ]


def _word(example: Example, span: Span) -> str:
    return example.texts[0][slice(*span)]
