"""A task's rows in one form, whichever file they came from, and the hash of their content."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
Span = tuple[int, int]


class BrokenRow(ValueError):
    """One row cannot be used. The message says why, and the other rows are still read."""


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a task: its texts and its label."""

    texts: tuple[str, ...]
    label: Any
    """A class's index, a number, the accepted answers, a logical form or each word's tag.

    None if unlabelled.
    """
    group: str = ""
    """MultiRC's question, COGS's category or BLiMP's phenomenon."""
    spans: tuple[Span, ...] = ()
    """Where the answer stands in the second text, in characters."""
    candidates: tuple[Span, ...] = ()
    """If any are given, the answer must be one of these."""

    def digest(self) -> bytes:
        # Six digits, because the Hub stores STS-B's scores as float32 and the original as text.
        label = f"{self.label:.6g}" if isinstance(self.label, float) else self.label
        content = json.dumps([self.texts, label, self.spans, self.candidates])
        return hashlib.blake2b(content.encode(), digest_size=12).digest()


Reader = Callable[[Row, Sequence[str]], Example | None]
"""Turns a row into an example, given the names of the task's classes. None leaves the row out."""


def fingerprint(examples: Iterable[Example]) -> str:
    """Hash the examples' content, whatever their order."""
    digests = sorted(example.digest() for example in examples)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def text_of(row: Row, column: str) -> str:
    """Return a column's text, or raise `BrokenRow` if it holds something else."""
    # Empty text is kept: the official QQP holds a few empty questions, and they count.
    if not isinstance(value := row[column], str):
        raise BrokenRow(f"{column} holds no text")
    return value


def label_of(row: Row, classes: Sequence[str]) -> int | float | None:
    """Read a label as a class's index, or as a finite number if there are no classes."""
    value = row.get("label")
    text = "" if value is None else str(value).strip()
    # The Hub marks hidden labels with -1, and MNLI marks rows without agreement with a dash.
    if text in ("", "-", "-1", "-1.0"):
        return None
    if text in classes:
        return classes.index(text)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not classes and math.isfinite(number):
        return number
    if number in range(len(classes)):
        return int(number)
    raise BrokenRow(f"the label {text[:40]!r} is not {' or '.join(classes) or 'a number'}")


def columns(*names: str) -> Reader:
    """Return a reader for a task whose columns are the model's input as they stand."""

    def read(row: Row, classes: Sequence[str]) -> Example:
        return Example(tuple(text_of(row, name).strip() for name in names), label_of(row, classes))

    return read


def tagged_words(column: str) -> Reader:
    """Return a reader for one column of a treebank. It drops subtypes, as in `nmod:poss`."""

    def read(row: Row, classes: Sequence[str]) -> Example:
        words, tags = tuple(row["tokens"]), row[column]
        if not all(word and isinstance(word, str) for word in words):
            raise BrokenRow("a word is empty")
        if not words or len(words) != len(tags):
            raise BrokenRow(f"it has {len(words)} words and {len(tags)} tags")
        return Example(words, tuple(_tag_name(tag, classes) for tag in tags))

    return read


def _tag_name(tag: Any, classes: Sequence[str]) -> str:
    """Return a tag's name. The Hub's layout gives some columns' tags as numbers."""
    if isinstance(tag, str):
        return tag.partition(":")[0]
    if tag not in range(len(classes)):
        raise BrokenRow(f"{tag!r} is not a tag")
    return classes[tag]


def minimal_pairs(numbers: range) -> Reader:
    """Return a reader for those pairs of each BLiMP paradigm, acceptable sentence first."""

    def read(row: Row, classes: Sequence[str]) -> Example | None:
        if int(row["pair_id"]) not in numbers:
            return None
        texts = text_of(row, "sentence_good").strip(), text_of(row, "sentence_bad").strip()
        if not all(texts):
            raise BrokenRow("a sentence is empty")
        # The paper counts s-selection under argument structure.
        group = text_of(row, "linguistics_term").replace("s-selection", "argument_structure")
        return Example(texts, 0, group)

    return read


def copa(row: Row, classes: Sequence[str]) -> Example:
    """Read COPA as a question followed by its two choices."""
    question = f"{text_of(row, 'premise')} What was the {text_of(row, 'question')}?"
    choices = (text_of(row, "choice1"), text_of(row, "choice2"))
    return Example((question, *choices), label_of(row, classes))


def multirc(row: Row, classes: Sequence[str]) -> Example:
    """Read MultiRC as a paragraph, and a question with one of its answers."""
    texts = (text_of(row, "paragraph"), f"{text_of(row, 'question')} {text_of(row, 'answer')}")
    question = f"{row['idx']['paragraph']}-{row['idx']['question']}"
    return Example(texts, label_of(row, classes), group=question)


def wic(row: Row, classes: Sequence[str]) -> Example:
    """Read WiC as both sentences, with stars around the word in question."""
    texts = []
    for n in "12":
        text, start, end = text_of(row, f"sentence{n}"), row[f"start{n}"], row[f"end{n}"]
        if not 0 <= start < min(end, len(text)):
            raise BrokenRow(f"the word is not inside sentence{n}")
        texts.append(f"{text[:start]}* {text[start:end]} *{text[end:]}")
    return Example(tuple(texts), label_of(row, classes))


def wsc(row: Row, classes: Sequence[str]) -> Example:
    """Read WSC as the text with stars around the pronoun, and the noun that it may stand for."""
    words, index = text_of(row, "text").split(" "), row["span2_index"]
    if not 0 <= index < len(words):
        raise BrokenRow("the pronoun is not inside the text")
    words[index] = f"* {words[index]} *"
    return Example((" ".join(words), text_of(row, "span1_text")), label_of(row, classes))


def squad(row: Row, classes: Sequence[str]) -> Example:
    """Read SQuAD as a question and its passage. The first answer is the one trained on."""
    context, answers = text_of(row, "context"), row["answers"]
    spans = []
    for text, start in zip(answers["text"], answers["answer_start"], strict=True):
        if text.strip() and context[start : start + len(text)] == text:
            spans.append((start, start + len(text)))
    if answers["text"] and not spans:
        raise BrokenRow("no answer stands in the context where answer_start says")
    texts = (text_of(row, "question").strip(), context)
    return Example(texts, tuple(answers["text"]) or None, spans=tuple(spans[:1]))


def record(row: Row, classes: Sequence[str]) -> Example:
    """Read ReCoRD as a choice among the passage's marked entities."""
    passage, entities = text_of(row, "passage"), row["entity_spans"]
    if isinstance(entities, Mapping):
        mentions = list(zip(entities["start"], entities["text"], strict=True))
    else:
        mentions = [(entity["start"], entity["text"]) for entity in entities]
    if not mentions:
        raise BrokenRow("the passage has no marked entities")
    answers = tuple(row["answers"])
    return Example(
        (text_of(row, "query"), passage),
        answers or None,
        spans=tuple((start, start + len(text)) for start, text in mentions if text in answers),
        candidates=tuple((start, start + len(text)) for start, text in mentions),
    )
