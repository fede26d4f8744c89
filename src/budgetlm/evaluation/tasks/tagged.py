"""A user's tagged sentences, from CoNLL or from a table with lists of words and of tags."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from budgetlm.data.readers.columns import locate, matches
from budgetlm.data.readers.tables import Skipped, class_names, column_names, is_table, read_whole
from budgetlm.data.readers.textfiles import format_suffix
from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.conll import Sentence, read_conll
from budgetlm.evaluation.tasks.examples import Span
from budgetlm.evaluation.tasks.lists import as_list, first_of, list_columns

if TYPE_CHECKING:
    from budgetlm.evaluation.tasks.custom_files import CustomTask

WORD_COLUMNS = ("tokens", "words", "text", "sentence")
TAG_COLUMNS = ("label", "labels", "ner_tags", "tags", "ner", "upos")
_CLOSING, _OPENING = set(".,;:!?)]}%"), set("([{$")
_CLITICS = {f"{mark}{end}" for mark in "'\u2019" for end in ("s", "re", "ve", "m", "ll", "d")}
LEFT_SPACED = 4


class TaggedFile(NamedTuple):
    path: Path
    sentences: list[Sentence]
    skipped: Skipped


def read_tagged(source: "CustomTask", insist: bool) -> list[TaggedFile] | None:
    """Read each of a task's files. Unless `insist`, return None for a table of another kind."""
    if not (insist or _is_conll(source.file, source) or _word_column(source.file, source)):
        return None
    files = []
    for path in source.files:
        skipped = Skipped()
        if _is_conll(path, source):
            column = None if source.label_column == "label" else source.label_column
            sentences = read_conll(path, column, source.encoding, skipped)
        else:
            sentences = _read_lists(path, source, skipped)
        files.append(TaggedFile(path, sentences, skipped))
    return files


def _is_conll(path: Path, source: "CustomTask") -> bool:
    """A .tsv file is one if it has a column of the tag `O`, or if only tags were asked for."""
    if format_suffix(path) != ".tsv":
        return not is_table(path)
    if _word_column(path, source):
        return False
    if source.label_type != "auto":
        return True
    if matches(source.label_column, column_names(path, source.encoding)):
        return False
    try:
        sentences = read_conll(path, None, source.encoding, Skipped())
    except UserError:
        return False
    return len(sentences) > 1 and any("O" in sentence.tags for sentence in sentences)


def _word_column(path: Path, source: "CustomTask") -> str | None:
    """Find the lists of words. A table with a column of text and one label a row has none."""
    lists = list_columns(path, source.encoding)
    if not source.text_columns and source.label_type == "auto":
        names = column_names(path, source.encoding)
        plain = [name for name in names if not matches(name, lists)]
        if matches(source.label_column, plain) and first_of(WORD_COLUMNS, plain):
            return None
    return first_of(tuple(source.text_columns[:1]) or WORD_COLUMNS, lists)


def _read_lists(path: Path, source: "CustomTask", skipped: Skipped) -> list[Sentence]:
    lists = list_columns(path, source.encoding)
    words = _word_column(path, source)
    others = [name for name in lists if name != words]
    if source.label_column != "label":
        tags = first_of((source.label_column,), others)
    else:
        tags = first_of(TAG_COLUMNS, others) or (others[0] if len(others) == 1 else None)
    if not (words and tags):
        shown = ", ".join(repr(name[:40]) for name in lists[:12]) or "none"
        raise UserError(
            f"Name the lists of words and of tags in {path}, with --text-column and "
            f"--label-column. Its columns of lists are: {shown}."
        )
    table = read_whole(path, (words, tags), encoding=source.encoding, skipped=skipped)
    places, names, sentences = locate(path, (words, tags), table.names), class_names(path, tags), []
    for line, values in table.rows:
        forms, labels = (as_list(values[place]) for place in places)
        if not forms or not labels:
            skipped.add(path, line, "it lacks a list of words or of tags")
        elif len(forms) != len(labels):
            skipped.add(path, line, f"it has {len(forms)} words and {len(labels)} tags")
        elif not all(label.strip() in names if names else label.strip() for label in labels):
            skipped.add(path, line, "a word has no tag")
        elif kept := [(f, t.strip()) for f, t in zip(forms, labels, strict=True) if f.strip()]:
            named = [names.get(tag, tag) for _, tag in kept]
            sentences.append(Sentence(line, [form.strip() for form, _ in kept], named))
        else:
            skipped.add(path, line, "its words are empty")
    return sentences


def as_text(words: Sequence[str]) -> tuple[str, tuple[Span, ...]]:
    """Join words as people write them, and return where each stands.

    The model is then used to punctuation that touches its word. One sentence in `LEFT_SPACED`
    keeps all its spaces, so that it also reads text that has been split already.
    """
    spaced = zlib.crc32(" ".join(words).encode(errors="replace")) % LEFT_SPACED == 0
    text, spans, opens, quoting = "", [], False, False
    for word in words:
        is_quote = word == '"'
        closes = word in _CLOSING or word.lower() in _CLITICS or (is_quote and quoting)
        touches = (closes and text[-1:].isalnum()) or (opens and word[0].isalnum())
        text += " " if text and (spaced or not touches) else ""
        spans.append((len(text), len(text) + len(word)))
        text += word
        quoting ^= is_quote
        opens = word in _OPENING or (is_quote and quoting)
    return text, tuple(spans)
