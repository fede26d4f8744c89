"""What a session stores about its run: a mark on each checkpoint, and the files of its end."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from budgetlm import runs
from budgetlm.io.files import write_stored
from budgetlm.recipe import recipe_hash
from budgetlm.runs.checkpoints import CHECKPOINT_SCHEMA
from budgetlm.runs.integrity import record
from budgetlm.runs.schema import Result
from budgetlm.spec import Stored
from budgetlm.training.early_end import REQUEST
from budgetlm.training.last_validation import PARTIAL


class CheckpointMark(Callback):
    """Writes into each checkpoint its format, and the run and recipe that it is of."""

    def __init__(self, run: runs.Run) -> None:
        self.mark = {
            "schema": CHECKPOINT_SCHEMA,
            "run_id": run.config.run_id,
            "recipe_hash": recipe_hash(run.recipe.model_dump(mode="json")),
        }

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint |= self.mark


def store_result(run: runs.Run, result: Result) -> None:
    """Store a result. One that ends the run goes into its checksums first, with the weights."""
    if result.status != "interrupted":
        names, copies = [runs.WEIGHTS, runs.METRICS], dict[str, Stored]({runs.RESULT: result})
        if runs.CONFIG not in run.checksums().copies:  # it was begun without them
            names.append(runs.TOKENIZER)
            copies |= {runs.CONFIG: run.config, runs.RECIPE: run.recipe}
        record(run.folder, names, copies)
    write_stored(run.folder / runs.RESULT, result)
    for name in () if result.status == "interrupted" else (REQUEST, PARTIAL):
        (run.folder / name).unlink(missing_ok=True)
