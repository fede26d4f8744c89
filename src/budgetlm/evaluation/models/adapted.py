"""A run that adapted a transformers model, which is evaluated as any such model is."""

import tempfile
from pathlib import Path

from budgetlm.evaluation.models.hf import HFModel
from budgetlm.runs import Run
from budgetlm.runs.pretrained import write_transformers


class AdaptedRunModel(HFModel):
    def __init__(self, run: Run, untrained: bool) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="budgetlm-")  # it goes with this object
        write_transformers(run, run.load_model(), Path(self._scratch.name))
        super().__init__(self._scratch.name, untrained=untrained)
        trained = {"kind": "run", "run_id": run.config.run_id, "unfinished": run.unfinished}
        changes = {"name": run.recipe.name} | ({} if untrained else trained)
        self.info = self.info.model_copy(update=changes)
