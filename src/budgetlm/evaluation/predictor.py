"""`predict`: label new texts with a model that was fine-tuned on a user's own task."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from budgetlm.data.readers.tables import MissingColumn, Skipped, read_table
from budgetlm.data.tokenizer import load_tokenizer
from budgetlm.errors import UserError
from budgetlm.evaluation import saved
from budgetlm.evaluation.finetune.loop import read_outputs
from budgetlm.evaluation.kinds import find_kind
from budgetlm.evaluation.tasks.examples import Example
from budgetlm.runtime.hardware import choose_hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """A fine-tuned model's answer for one text, or for one pair of texts."""

    texts: tuple[str, ...]
    """The text or the pair, as it was given."""
    label: Any
    """The answer: the name of a class, or a number."""
    probabilities: dict[str, float] | None
    """The probability of each class, or None if the task has no classes."""
    line: int | None = None
    """The row's line in its table, or None if the text came from no table."""


class Predictor:
    """A saved model, loaded once. Call it with texts, or with pairs of texts."""

    def __init__(
        self, folder: Path | str, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        folder = Path(folder).expanduser()
        self.task = task = saved.read_task(folder)
        # In fp32 an answer does not depend on the sequences that share its batch.
        self.hardware = choose_hardware(device, "fp32")
        kind, tokenizer = find_kind(task.kind_name), load_tokenizer(folder)
        self.adapter = kind.adapter(tokenizer, task.max_length, task.classes, task.fitted)
        self.model = saved.load(folder, task, self.adapter, trust_remote_code)

    def __call__(self, texts: str | Sequence[str | Sequence[str]]) -> list[Prediction]:
        rows = [texts] if isinstance(texts, str) else texts
        return self._predict([(None, (row,) if isinstance(row, str) else row) for row in rows])

    def table(
        self, path: Path | str, text_columns: Sequence[str] = (), encoding: str = "utf-8"
    ) -> list[Prediction]:
        """Predict each row that has text, by default from the columns that were trained on."""
        skipped, rows = Skipped(), []
        wanted = text_columns or self.task.text_columns
        try:
            for row in read_table(path, wanted, encoding=encoding, skipped=skipped):
                if any(cell.strip() for cell in row.cells):
                    rows.append(row)
                else:
                    skipped.add(path, row.line, "it has no text")
        except MissingColumn as error:
            raise UserError(f"{error} Name the text's with --text-column.") from None
        if skipped.count:
            log.warning("%s", skipped)
        if not rows:
            raise UserError(f"{path} has no row with text in {' or '.join(wanted)}.")
        return self._predict(rows)

    def _predict(self, rows: Sequence[tuple[int | None, Sequence[str]]]) -> list[Prediction]:
        names = self.task.text_columns
        if any(len(texts) != len(names) for _, texts in rows):
            amount = "one text" if len(names) == 1 else "a pair of texts"
            raise UserError(f"This model reads {amount} at a time: {' and '.join(names)}.")
        examples = [Example(tuple(text.strip() for text in texts), None) for _, texts in rows]
        if not (items := self.adapter.encode(examples)):
            return []
        readings = read_outputs(
            self.model, self.adapter, items, pad_id=self.task.pad_id, hardware=self.hardware
        )
        if not all(np.isfinite(reading).all() for reading in readings):
            raise UserError("The model's outputs are not finite. Fine-tune it with a lower --lr.")
        labelled = self.adapter.predictions(examples, items, readings)
        return [
            Prediction(tuple(texts), label, probabilities, line)
            for (line, texts), (label, probabilities) in zip(rows, labelled, strict=True)
        ]


def predict(
    model: Path | str,
    texts: str | Sequence[str | Sequence[str]],
    *,
    device: str = "auto",
    trust_remote_code: bool = False,
) -> list[Prediction]:
    """What a model saved by `evaluate` says of each text, or of each pair of texts."""
    return Predictor(model, device=device, trust_remote_code=trust_remote_code)(texts)
