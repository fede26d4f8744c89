"""Note where a run's corpus came from, and find it again."""

import os
from pathlib import Path
from typing import Any

from budgetlm.data.cache import corpus_for
from budgetlm.data.corpus import Corpus, open_corpus
from budgetlm.data.manifest import is_prepared
from budgetlm.data.readers.sources import EMBEDDED, Sources, as_list
from budgetlm.errors import UserError
from budgetlm.runs import Run
from budgetlm.runs.schema import CorpusSource


def corpus_source(
    corpus: Corpus, run: Path, sources: Sources | None, **options: Any
) -> CorpusSource:
    """`options` are those that `corpus_for` was given."""
    tokenizer = options["tokenizer"]
    options |= {
        "validation": [_anchored(name) for name in as_list(options["validation"])],
        "tokenizer": None if tokenizer is None else _anchored(str(tokenizer)),
    }
    same_drive = corpus.folder.anchor == run.resolve().anchor
    names, from_hub = as_list(sources), corpus.manifest.hub_sources
    embedded = EMBEDDED in names or not (names or from_hub)
    return CorpusSource(
        fingerprint=corpus.fingerprint,
        folder=str(corpus.folder),
        folder_from_run=os.path.relpath(corpus.folder, run.resolve()) if same_drive else "",
        sources=[_anchored(name) for name in names],
        public_sources=[EMBEDDED] * embedded + from_hub,
        **options,
    )


def _anchored(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def find_corpus(run: Run, data: Sources | None) -> Corpus:
    """The corpus that the run began on: where `data` says, where it was, or prepared again."""
    was = run.config.data
    names = as_list(data)
    if not names:
        places = [run.folder.resolve() / was.folder_from_run, Path(was.folder)]
        names = [str(place) for place in places if is_prepared(place)]
        for corpus in map(open_corpus, names):
            if corpus.fingerprint == was.fingerprint:
                return corpus
    if len(names) == 1 and is_prepared(Path(names[0]).expanduser()):
        corpus = open_corpus(names[0])
    else:
        # The run's copy of the tokenizer, since a named one may be gone and a new one may differ.
        was = was.model_copy(update={"tokenizer": str(run.folder), "vocab_size": None})
        corpus = _prepared_again(was, as_list(data) or was.sources)
    if corpus.fingerprint != was.fingerprint:
        raise UserError(
            f"The corpus has changed since this run began: its fingerprint is "
            f"{corpus.fingerprint}, not {was.fingerprint}. Give the original with --data."
        )
    return corpus


def _prepared_again(was: CorpusSource, sources: list[str]) -> Corpus:
    places = {"fingerprint", "folder", "folder_from_run", "sources", "public_sources"}
    options = was.model_dump(exclude=places)
    try:
        return corpus_for(sources, **options)
    except UserError as error:
        raise UserError(
            f"{error}\nIf the run's corpus has moved, give its new place with --data."
        ) from None
