"""Entities as tags on words: the IOB, IOBES and BILOU schemes, read as conlleval reads them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])-(.+)")


class Entity(NamedTuple):
    type: str
    start: int
    stop: int
    """The index of the word after its last."""


def has_prefix(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """Find the entities. An `I-` that continues none begins one, and a bare type counts as `I-`."""
    found: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, name = match.groups() if (match := _PREFIXED.fullmatch(tag)) else ("I", tag)
        if tag == OUTSIDE:
            open_type = None
            continue
        if prefix in "IEL" and name == open_type:
            found[-1] = found[-1]._replace(stop=index + 1)
        else:
            found.append(Entity(name, index, index + 1))
        open_type = name if prefix in "BI" else None
    return found


def as_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    """Rewrite tags so that each entity has one `B-` and then `I-`s."""
    plain = [OUTSIDE] * len(tags)
    for name, start, stop in entities_in(tags):
        plain[start:stop] = [f"B-{name}", *[f"I-{name}"] * (stop - start - 1)]
    return tuple(plain)


def iob2_classes(types: Iterable[str]) -> tuple[str, ...]:
    return OUTSIDE, *(f"{prefix}-{name}" for name in sorted(types) for prefix in "BI")
