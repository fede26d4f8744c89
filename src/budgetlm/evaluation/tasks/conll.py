"""Files with one word a line and a blank line after each sentence: CoNLL and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from budgetlm.data.readers.skipped import Skipped
from budgetlm.data.readers.textfiles import read_lines
from budgetlm.errors import UserError
from budgetlm.evaluation.tasks.entities import has_prefix

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""The id of a multiword token or an empty node."""
_HEADERS = ("word", "words", "token", "tokens", "text")
_Line = tuple[int, list[str]]


class Sentence(NamedTuple):
    line: int
    words: list[str]
    tags: list[str]


def read_conll(path: Path, column: str | None, encoding: str, skipped: Skipped) -> list[Sentence]:
    """Read the words and one column of tags, which is a number from 1 or a name of CoNLL-U's."""
    lines = [(number, _fields(text)) for number, text in read_lines(path, encoding)]
    plain = [fields for _, fields in lines if fields and not fields[0].startswith(("#", "-DOC"))]
    width, count = next(iter(Counter(map(len, plain)).most_common(1)), (0, 0))
    if width < 2 or count < 0.8 * len(plain):
        raise UserError(
            f"--data {path} is not a folder or a CSV, TSV, JSONL, parquet or .xlsx file, and does "
            "not have a word and its tag on each line, as CoNLL has."
        )
    plain = [fields for fields in plain if len(fields) == width]
    numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", fields[0]) for fields in plain)
    place = _tag_column(path, column, plain, numbered)
    tags = {fields[place] for fields in plain}

    def is_remark(fields: list[str]) -> bool:
        """A hashtag is a word. `# text` is one only if it has the columns and a tag of one."""
        if not fields or not fields[0].startswith("#"):
            return False
        return numbered or len(fields) != width or (fields[0] == "#" and fields[place] not in tags)

    kept: list[_Line] = []
    for number, fields in lines:
        is_inside = bool(kept) and kept[-1][1][:1] not in ([], ["-DOCSTART-"])
        lacks_its_tag = is_inside and len(fields) == 1 and re.match(r"#\w", fields[0])
        kept += [(number, fields)] if lacks_its_tag or not is_remark(fields) else []
    if _is_header(plain, place):
        kept = [line for line in kept if line[1] is not plain[0]]
    sentences = []
    for block in _blocks(kept):
        words = [line for line in block if not (numbered and _NOT_A_WORD.fullmatch(line[1][0]))]
        if broken := [(number, fields) for number, fields in words if len(fields) != width]:
            cause = f"{len(broken[0][1])} columns and not {width}, so its sentence is left out"
            skipped.add(path, broken[0][0], cause)
        elif words:
            forms, labels = ([fields[at] for _, fields in words] for at in (int(numbered), place))
            sentences.append(Sentence(words[0][0], forms, labels))
    return sentences


def _fields(line: str) -> list[str]:
    """Split at tabs if there are any, so that a word may hold a space."""
    line = line.removeprefix("\ufeff").strip(" \t\n")
    parts = (part.strip(" ") for part in line.split("\t" if "\t" in line else " "))
    return [part for part in parts if part] if line.strip() else []


def _blocks(lines: list[_Line]) -> Iterator[list[_Line]]:
    for is_text, block in groupby(lines, lambda line: line[1][:1] not in ([], ["-DOCSTART-"])):
        if is_text:
            yield list(block)


def _is_header(rows: list[list[str]], place: int) -> bool:
    first, *rest = rows
    return first[0].lower() in _HEADERS and all(row[place] != first[place] for row in rest)


def _tag_column(path: Path, column: str | None, rows: list[list[str]], numbered: bool) -> int:
    """By default: CoNLL-U's UPOS, or the last column with entities, or the last that varies."""
    width = len(rows[0])
    is_conllu, places = numbered and width == len(CONLLU_COLUMNS), range(1 + numbered, width)
    if column is None:
        if is_conllu:
            return CONLLU_COLUMNS.index("upos")
        varying = [place for place in places if len({row[place] for row in rows}) > 1]
        prefixed = [place for place in varying if any(has_prefix(row[place]) for row in rows)]
        return (prefixed or varying or places)[-1]
    named = {str(place + 1): place for place in places}
    named |= {CONLLU_COLUMNS[place]: place for place in places if is_conllu}
    if column.lower() not in named:
        raise UserError(
            f"{path} has no column of tags called {column!r}. Give --label-column one of: "
            f"{', '.join(named)}."
        )
    return named[column.lower()]
