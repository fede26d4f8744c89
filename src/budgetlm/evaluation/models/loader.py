"""Open the run, recipe or transformers model that a user names."""

from collections.abc import Sequence
from pathlib import Path

from budgetlm.errors import UserError
from budgetlm.evaluation.models.base import EvalModel
from budgetlm.evaluation.models.native import NativeModel, untrained_recipe
from budgetlm.evaluation.saved import TASK
from budgetlm.evaluation.tasks.suites import Task
from budgetlm.io.paths import user_path
from budgetlm.recipe.files import Overrides, shipped_recipes
from budgetlm.runs import is_run, load_run
from budgetlm.runs.pretrained import is_adapted


def open_model(
    model: str | Path,
    *,
    untrained: bool = False,
    overrides: Overrides = None,
    tokenizer: str | Path | None = None,
    finished_for: Sequence[Task] | None = None,
    needs_encoder: bool = True,
    trust_remote_code: bool = False,
) -> EvalModel:
    """Open a model. `finished_for` names tasks that it must answer without any fine-tuning."""
    name, path = str(model), user_path(model)
    recipe = not path.is_dir() and (path.suffix == ".toml" or name in shipped_recipes())
    if finished_for and (untrained or recipe or is_run(path)):
        raise UserError(
            f"--epochs 0 scores a transformers model that is already fine-tuned. {name} has no "
            "head for a task yet, so give it at least one epoch."
        )
    if recipe:
        if not untrained:
            raise UserError(
                f"{name} is a recipe, which has no weights. Give the folder of a run, or add "
                "--untrained to score the recipe with random ones."
            )
        return untrained_recipe(name, overrides, tokenizer)
    if overrides or tokenizer:
        raise UserError(f"--set and --tokenizer apply to a recipe, and {name} is not one.")
    if is_run(path):
        run = load_run(path)
        if is_adapted(run.recipe):
            from budgetlm.evaluation.models.adapted import AdaptedRunModel  # slow to import

            return AdaptedRunModel(run, untrained)
        return NativeModel(run.recipe, run.tokenizer, None if untrained else run)
    _require_transformers_model(name, path)
    head = finished_for[0].kind.transformers_class if finished_for else None
    if finished_for and head is None:
        raise UserError("transformers has no head for this task. Leave out --epochs 0.")
    from budgetlm.evaluation.models.hf import HFModel  # transformers is slow to import

    eval_model = HFModel(
        str(path) if path.is_dir() else name,
        untrained=untrained,
        head=head,
        needs_encoder=needs_encoder,
        trust_remote_code=trust_remote_code,
    )
    for task in finished_for or ():
        eval_model.finished(task)
    return eval_model


def _require_transformers_model(name: str, path: Path) -> None:
    if (path / TASK).is_file():
        raise UserError(f"{name} is already fine-tuned. Use it with `budgetlm predict`.")
    if path.is_file():
        raise UserError(f"{name} is a file. Give the folder that holds the model.")
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise UserError(
                f"{name} holds neither a run nor a transformers model "
                "with a config.json. Give the folder that does."
            )
    elif not name or name.startswith((".", "/", "~")) or len(path.parts) > 2:
        raise UserError(f"There is no folder {name}. Give a run, a model's folder or a Hub name.")
