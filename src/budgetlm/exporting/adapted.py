"""An adapted transformers model, written back as its own class."""

from pathlib import Path
from typing import Any

from budgetlm.runs import Run
from budgetlm.runs.pretrained import write_transformers


class AdaptedExport:
    """Writes the model with the tokenizer that it came with."""

    def __init__(self, run: Run, model: Any) -> None:
        self.run, self.model = run, model
        self.architecture = type(model.masked_lm).__name__

    def save(self, folder: Path) -> None:
        write_transformers(self.run, self.model, folder)
