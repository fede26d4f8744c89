"""COGS's logical forms as five tags a word, and back (Ontañón et al., arXiv:2108.04378)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from budgetlm.evaluation.tasks.examples import BrokenRow, Example, Row, text_of

_CLAUSE = re.compile(r"(\*?)([\w.]+)\((\w+)(?:,(\w+))?\)")
_DETERMINERS = ("A", "An", "The")


class Tags(NamedTuple):
    """The five tags of one word."""

    parent: int
    """The index of the word that this one depends on, or its own if there is none."""
    role: str = ""
    category: str = ""
    determiner: str = ""
    verb: str = ""


def read(row: Row, classes: Sequence[str]) -> Example:
    """Read a row as a sentence and its tags, which must give its logical form back."""
    words, form = text_of(row, "source").split(), " ".join(text_of(row, "target").split())
    try:
        tags = tag(words, form)
        # A lone word's form lists the roles that it could take, which the paper's tags drop.
        faithful = len(words) == 1 or logical_form(words, tags) == form
    except (ValueError, IndexError, StopIteration):
        faithful = False
    if not faithful:
        raise BrokenRow("the logical form does not fit the sentence")
    return Example((" ".join(words),), tags, group=text_of(row, "category").strip())


def tag(words: Sequence[str], form: str) -> tuple[Tags, ...]:
    """Derive each word's tags from a sentence's logical form."""
    if len(words) == 1:
        return (_tag_primitive(words[0], form),)
    tags = [Tags(i) for i in range(len(words))]

    def mark(index: int, **fields: str | int) -> None:
        tags[index] = tags[index]._replace(**fields)  # type: ignore[arg-type]

    def position(argument: str) -> int:
        return int(argument[2:]) if argument.startswith("x_") else words.index(argument)

    for index, word in enumerate(words):
        if word.istitle() and word not in _DETERMINERS:
            mark(index, category="name")
    for clause in re.split(" ; | AND ", form):
        if not (match := _CLAUSE.fullmatch(clause.replace(" ", ""))):
            raise ValueError(clause)
        star, predicate, first, second = match.groups()
        head, (lemma, *relation) = position(first), predicate.split(".")
        if second is None:
            mark(head, category="noun", determiner="definite" if star else "indefinite")
        elif relation[0] == "nmod":
            noun = position(second)
            preposition = words.index(relation[1], head, noun)
            mark(preposition, parent=head, role="preposition")
            mark(noun, parent=preposition, role="object")
        elif tags[head].role == "xcomp":
            # An infinitive shares its agent with its parent, and a word has only one parent.
            mark(head, verb=lemma)
        else:
            mark(head, category="verb", verb=lemma)
            mark(position(second), parent=head, role=relation[0])
    return tuple(tags)


def _tag_primitive(word: str, form: str) -> Tags:
    if "LAMBDA e" in form:
        return Tags(0, category="verb", verb=word)
    return Tags(0, category="noun" if "LAMBDA" in form else "name")


def logical_form(words: Sequence[str], tags: Sequence[Tags]) -> str:
    """Return the logical form that a sentence's tags stand for, spelt as COGS spells it."""
    definite = []
    clauses: list[tuple[int, int, str]] = []

    def relate(predicate: str, head: int, child: int) -> None:
        argument = words[child] if tags[child].category == "name" else f"x _ {child}"
        clauses.append((head, child, f"{predicate} ( x _ {head} , {argument} )"))

    for index, (parent, role, _, determiner, verb) in enumerate(tags):
        noun = f"{words[index].lower()} ( x _ {index} )"
        if determiner == "definite":
            definite.append(f"* {noun}")
        elif determiner:
            clauses.append((index, -1, noun))
        if role == "object":
            modified = tags[parent].parent
            relate(f"{words[modified].lower()} . nmod . {words[parent]}", modified, index)
        elif role and role != "preposition":
            relate(f"{tags[parent].verb} . {role}", parent, index)
        if role == "xcomp":
            agent = next(i for i, t in enumerate(tags) if (t.parent, t.role) == (parent, "agent"))
            relate(f"{verb} . agent", index, agent)
    return " ; ".join([*definite, " AND ".join(text for *_, text in sorted(clauses))])
