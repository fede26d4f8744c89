"""The tally of files and rows that could not be used."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

log = logging.getLogger(__name__)

NAMED = 5


@dataclass
class Skipped:
    """Counts everything skipped, and names the first few by file and line."""

    count: int = 0
    examples: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """The first few places that are valid as they stand, but where rows may have been lost."""

    def add(self, path: Path | str, line: int | None, reason: str) -> None:
        self.count += 1
        if len(self.examples) < NAMED:
            place = f"{path}" if line is None else f"{path}, line {line}"
            self.examples.append(f"{place}: {reason}")

    def doubt(self, place: str, reason: str) -> None:
        if len(self.doubts) < NAMED:
            self.doubts.append(f"{place}: {reason}".encode(errors="backslashreplace").decode())
        elif len(self.doubts) == NAMED:
            self.doubts.append("There are more such places.")

    def report(self) -> None:
        """Warn of all that was skipped or is in doubt."""
        for doubt in self.doubts:
            log.warning("%s", doubt)
        if self.count:
            log.warning("%s", self)

    @property
    def printable_examples(self) -> list[str]:
        """The examples as valid Unicode, which file names need not be but JSON must."""
        return [example.encode(errors="backslashreplace").decode() for example in self.examples]

    def __str__(self) -> str:
        lines = [f"Skipped {self.count:,} (files or rows):", *self.examples]
        if rest := self.count - len(self.examples):
            lines.append(f"and {rest:,} more")
        return "\n  ".join(lines)
