"""`predict`: label new texts with a model that was fine-tuned on a user's own task."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from budgetlm.data.readers.columns import cell_text, locate
from budgetlm.data.readers.tables import MissingColumn, Skipped, read_whole
from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.errors import UserError
from budgetlm.evaluation import saved
from budgetlm.evaluation.finetune.loop import read_outputs
from budgetlm.evaluation.kinds import find_kind
from budgetlm.evaluation.kinds.labels import LabelsKind
from budgetlm.evaluation.prediction_files import SUFFIXES, Answered, write_csv, write_jsonl
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.io.paths import user_path
from budgetlm.io.text import counted, is_unicode
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.runtime.memory import is_out_of_memory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """A fine-tuned model's answer for one text, or for one pair of texts."""

    texts: tuple[str, ...]
    """The text or the pair, as it was given."""
    label: Any
    """The answer: the name of a class, a number, a list of labels, or a tagger's list of spans.

    A span has its `start` and `end` in characters, its `text`, its `label` and a `probability`.
    """
    probabilities: dict[str, float] | None
    """The probability of each class, or None if the task has no classes."""
    line: int | None = None
    """The row's line in its table, or None if the text came from no table."""
    cut: bool = False
    """Whether the text was too long for all of it to be read."""

    @property
    def label_text(self) -> str:
        """The label as text: a class's name as it is, and anything else as JSON."""
        label = self.label
        return label if isinstance(label, str) else json.dumps(label, ensure_ascii=False)


class Predictor:
    """A saved model, loaded once. Call it with texts, or with pairs of texts."""

    def __init__(
        self, folder: Path | str, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        folder = user_path(folder)
        self.task = task = saved.read_task(folder)
        # In fp32 an answer does not depend on the sequences that share its batch.
        self.hardware = choose_hardware(device, "fp32", fall_back=True)
        kind, tokenizer = find_kind(task.kind_name), load_tokenizer(folder)
        self.adapter = kind.adapter(tokenizer, task.max_length, task.classes, task.fitted)
        self.adapter.always_pairs = task.settings.always_pairs
        self.adapter.windows = task.settings.windows
        if task.collapsed:
            log.warning("%s collapsed in fine-tuning: it gave every row the same answer.", folder)
        self.model = saved.load(folder, task, self.adapter, trust_remote_code)

    def __call__(self, texts: str | Sequence[str | Sequence[str]]) -> list[Prediction]:
        rows = [texts] if isinstance(texts, str) else texts
        return self._predict([(None, (row,) if isinstance(row, str) else row) for row in rows])

    def table(
        self, path: Path | str, text_columns: Sequence[str] = (), encoding: str = "utf-8"
    ) -> list[Prediction]:
        """Predict each row that has text, by default from the columns that were trained on."""
        _, rows = self.whole_table(Path(path), text_columns, encoding)
        return [row.prediction for row in rows if row.prediction]

    def whole_table(
        self, path: Path, text_columns: Sequence[str], encoding: str
    ) -> tuple[list[str], list[Answered]]:
        """Return a table's names, and all of its rows, with a prediction if they have text."""
        skipped, wanted = Skipped(), text_columns or self.task.text_columns
        try:
            names, found = read_whole(path, wanted, encoding=encoding, skipped=skipped)
            places = locate(path, wanted, names) if names else []
        except MissingColumn as error:
            raise UserError(f"{error} Name the text's with --text-column.") from None
        every, rows = list(found), {}
        for number, (line, values) in enumerate(every):
            if any(isinstance(values[place], list | dict) for place in places):
                skipped.add(path, line, "it holds a list or an object, not text")
            elif not any(map(str.strip, texts := [cell_text(values[place]) for place in places])):
                skipped.add(path, line, "it has no text")
            elif not all(map(is_unicode, texts)):
                skipped.add(path, line, "it holds half of a \\u surrogate pair")
            else:
                rows[number] = line, texts
        skipped.report()
        if not rows:
            raise UserError(f"{path} has no row with text in {' or '.join(wanted)}.")
        answers = dict(zip(rows, self._predict(list(rows.values())), strict=True))
        return names, [Answered(*row, answers.get(number)) for number, row in enumerate(every)]

    def _predict(self, rows: Sequence[tuple[int | None, Sequence[str]]]) -> list[Prediction]:
        names = self.task.text_columns
        if any(len(texts) != len(names) for _, texts in rows):
            amount = "one text" if len(names) == 1 else "a pair of texts"
            raise UserError(f"This model reads {amount} at a time: {' and '.join(names)}.")
        if not all(is_unicode(text) for _, texts in rows for text in texts):
            raise UserError("A text is not valid UTF-8. Check the terminal's encoding.")
        tidy = str.strip if self.adapter.strips else str
        examples = [Example(tuple(tidy(text) for text in texts), None) for _, texts in rows]
        if not (items := self.adapter.encode(examples)):
            return []
        try:
            with self.hardware.in_use():
                readings = read_outputs(
                    self.model, self.adapter, items, pad_id=self.task.pad_id, hardware=self.hardware
                )
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"Not even one text fits in the memory of {self.hardware.device}. "
                "Close other programs that use it, or choose another --device."
            ) from None
        if not all(np.isfinite(reading).all() for reading in readings):
            raise UserError("The model's outputs are not finite. Fine-tune it with a lower --lr.")
        labelled = self.adapter.predictions(examples, items, readings)
        if cut := {item.example for item in items if self.adapter.is_cut(item)}:
            log.warning("Only the start was read of %s.", counted(len(cut), "long text"))
        return [
            Prediction(tuple(texts), *answer, line, number in cut)
            for number, ((line, texts), answer) in enumerate(zip(rows, labelled, strict=True))
        ]


def predict(
    model: Path | str,
    texts: str | Sequence[str | Sequence[str]] | None = None,
    *,
    data: Path | str | None = None,
    text_columns: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    out: Path | str | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
) -> list[Prediction]:
    """Label texts, pairs of texts or the rows of a table with a model that `evaluate` saved.

    Give either `texts` or the table `data`, whose `text_columns` default to those that the model
    was trained on. The predictions are also written to `out`, a new `.csv` or `.jsonl` file,
    beside every cell of the table.
    """
    if (texts is None) == (data is None):
        raise UserError("Give either texts or --data TABLE.")
    path = None if out is None else user_path(out)
    if path and (path.suffix.lower() not in SUFFIXES or not path.parent.is_dir()):
        raise UserError(f"--out {path} must be a .csv or .jsonl file in a folder that exists.")
    if path and path.exists():
        raise UserError(f"{path} already exists. Give --out a new name.")
    predictor = Predictor(model, device=device, trust_remote_code=trust_remote_code)
    if texts is not None:
        names = predictor.task.text_columns
        rows = [Answered(None, each.texts, each) for each in predictor(texts)]
    else:
        assert data is not None
        columns = [text_columns] if isinstance(text_columns, str) else text_columns or ()
        names, rows = predictor.whole_table(user_path(data), columns, encoding)
    if path and path.suffix.lower() == ".csv":
        several = predictor.task.kind_name == LabelsKind.name
        write_csv(path, names, rows, predictor.task.classes if several else [])
    elif path:
        write_jsonl(path, names, rows)
    return [row.prediction for row in rows if row.prediction]
