"""Train the best BERT-style encoder that a fixed wall-clock budget allows.

The functions below are imported on first use, so that `budgetlm --help` never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from budgetlm.errors import UserError

if TYPE_CHECKING:
    from budgetlm.api import SubmissionFailed as SubmissionFailed
    from budgetlm.api import evaluate as evaluate
    from budgetlm.api import report as report
    from budgetlm.benchmarking.api import bench as bench
    from budgetlm.data.prepare.api import prepare as prepare
    from budgetlm.evaluation.api import check_glue as check_glue
    from budgetlm.evaluation.predictor import predict as predict
    from budgetlm.exporting.api import export as export
    from budgetlm.leaderboard import compare as compare
    from budgetlm.planning.api import plan as plan
    from budgetlm.planning.doctor import doctor as doctor
    from budgetlm.recipe import Recipe as Recipe
    from budgetlm.recipe.description import describe as describe
    from budgetlm.runs import load_run as load_run
    from budgetlm.runs.inference import fill as fill
    from budgetlm.runs.inference import loss as loss
    from budgetlm.runs.status import status as status
    from budgetlm.studies.api import sweep as sweep
    from budgetlm.studies.families import match as match
    from budgetlm.studies.summary import summarise as summarise
    from budgetlm.training.api import resume as resume
    from budgetlm.training.api import train as train
    from budgetlm.training.finishing import finish as finish
    from budgetlm.training.session import Interrupted as Interrupted

__version__ = "0.1.0"

_HOMES = {
    "Interrupted": "budgetlm.training.session",
    "Recipe": "budgetlm.recipe",
    "SubmissionFailed": "budgetlm.api",
    "bench": "budgetlm.benchmarking.api",
    "check_glue": "budgetlm.evaluation.api",
    "compare": "budgetlm.leaderboard",
    "describe": "budgetlm.recipe.description",
    "doctor": "budgetlm.planning.doctor",
    "evaluate": "budgetlm.api",
    "export": "budgetlm.exporting.api",
    "fill": "budgetlm.runs.inference",
    "finish": "budgetlm.training.finishing",
    "load_run": "budgetlm.runs",
    "loss": "budgetlm.runs.inference",
    "match": "budgetlm.studies.families",
    "plan": "budgetlm.planning.api",
    "predict": "budgetlm.evaluation.predictor",
    "prepare": "budgetlm.data.prepare.api",
    "report": "budgetlm.api",
    "resume": "budgetlm.training.api",
    "status": "budgetlm.runs.status",
    "summarise": "budgetlm.studies.summary",
    "sweep": "budgetlm.studies.api",
    "train": "budgetlm.training.api",
}

__all__ = ["UserError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'budgetlm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
