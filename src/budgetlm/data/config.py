"""The options that choose a run's text and how it is tokenised."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from budgetlm.data.readers.sources import Sources, as_list
from budgetlm.spec import Spec, unstored


class DataConfig(Spec):
    """Everything needed to find or prepare a corpus. The fields are those of `prepare`."""

    sources: list[str]
    """Files, folders, Hub names or one prepared corpus. With none, `tokens_wanted` chooses."""
    validation: list[str]
    vocab_size: int | None
    tokenizer: str | None
    text_column: str | None
    encoding: str
    include: Annotated[list[str], unstored([])] = Field(default_factory=list)
    tokens_wanted: int | None
    """The tokens that the run plans to train on. They set how much of a Hub data set is taken."""

    @staticmethod
    def of(
        sources: Sources | None,
        *,
        validation: Sources | None = None,
        vocab_size: int | None = None,
        tokenizer: str | Path | None = None,
        text_column: str | None = None,
        encoding: str = "utf-8",
        include: str | Sequence[str] | None = None,
        tokens_wanted: int | None = None,
    ) -> "DataConfig":
        """Make one from options as users give them: a name or a path, or several of either."""
        return DataConfig(
            sources=as_list(sources),
            validation=as_list(validation),
            vocab_size=vocab_size,
            tokenizer=None if tokenizer is None else str(tokenizer),
            text_column=text_column,
            encoding=encoding,
            include=as_list(include),
            tokens_wanted=tokens_wanted,
        )
