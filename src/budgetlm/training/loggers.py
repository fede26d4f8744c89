"""Lightning's loggers for `--logger`. A resumed run adds to the same curve."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from budgetlm.errors import UserError, first_line, require_extra, suggest
from budgetlm.runs import LOGGERS, Run


def check_loggers(names: Sequence[str]) -> None:
    for name in names:
        if name not in LOGGERS:
            raise UserError(f"There is no logger {name}. {suggest(name, LOGGERS)}")
        require_extra(f"--logger {name}", name)


@contextmanager
def opened_loggers(names: Sequence[str], run: Run) -> Iterator[list[Logger]]:
    """Connect the loggers before the clock starts, so that no wait or failure is charged."""
    check_loggers(names)
    with ExitStack() as stack:
        yield [stack.enter_context(_opened(name, run)) for name in names]


@contextmanager
def _opened(name: str, run: Run) -> Iterator[Logger]:
    logger: Any
    try:
        if name == "tensorboard":
            logger = TensorBoardLogger(run.folder, "tensorboard", "", default_hp_metric=False)
        else:
            logger = WandbLogger(
                name=run.folder.resolve().name,
                save_dir=run.folder,
                id=run.config.run_id,
                project="budgetlm",
                config=run.recipe.model_dump(mode="json"),
            )
        experiment = logger.experiment
    except Exception as error:  # the two libraries share no narrower class
        fix = (
            "Run `wandb login`, or set WANDB_MODE=offline." if name == "wandb" else "Reinstall it."
        )
        raise UserError(f"--logger {name} could not start ({first_line(error)}). {fix}") from None
    try:
        yield logger
    finally:
        with suppress(Exception):  # the run's own files matter more than the end of its log
            logger.finalize("success")
            if name == "wandb":
                experiment.finish()
