"""The first pass over the text, which is saved now and then so that it can carry on."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from budgetlm.data.prepare.mix import Place, SourceMix
from budgetlm.data.prepare.survey import Survey
from budgetlm.data.progress import Interval, Reporter
from budgetlm.data.readers.chunks import Chunk
from budgetlm.data.readers.skipped import Skipped
from budgetlm.io.files import replacing
from budgetlm.spec import Stored

READING_FILE = "reading.npz"


class _Reached(Stored):
    """How far the saved survey goes."""

    place: Place
    skipped: Skipped
    validation_documents: int


def survey_text(
    validation: SourceMix, train: SourceMix, skipped: Skipped, work: Path, save_every_s: float
) -> tuple[Survey, Skipped, int]:
    """Survey the training text. Also return all that was skipped, and count the validation's."""
    path = work / READING_FILE
    if saved := _load(path):
        survey, reached = saved
        at, skipped, given = reached.place, reached.skipped, reached.validation_documents
    else:
        survey, at, given = Survey(), Place(), sum(c.first for c in validation.chunks(skipped))

    def save() -> None:
        printable = Skipped(skipped.count, skipped.printable_examples, skipped.doubts)
        note = _Reached(place=at, skipped=printable, validation_documents=given)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, reached=note.model_dump_json().encode(), **survey.to_arrays())

    def saving(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        say, interval = Reporter("Reading"), Interval(save_every_s)
        for chunk in chunks:
            yield chunk
            say.reached(at.chars)
            if interval.is_up():
                save()

    with closing(train.chunks(skipped, at)) as chunks:
        survey.read(saving(chunks))
    return survey, skipped, given


def _load(path: Path) -> tuple[Survey, _Reached] | None:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return Survey.from_arrays(arrays), _Reached.model_validate_json(
                arrays["reached"].item()
            )
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None  # without it, the text is only read again
