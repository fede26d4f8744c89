"""`finish`: end a run before its budget is spent, whether it is stopped or still training."""

import logging
import secrets
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from budgetlm import runs
from budgetlm.clock import Budget
from budgetlm.data.readers.sources import Sources
from budgetlm.errors import UserError
from budgetlm.io.files import write_stored
from budgetlm.io.terminal import messages_shown
from budgetlm.runs.folder import held_run, is_locked
from budgetlm.runs.integrity import resume_command
from budgetlm.runs.schema import Result
from budgetlm.training.api import resume
from budgetlm.training.early_end import REQUEST, FinishRequest

log = logging.getLogger(__name__)

WAIT_S = 0.5


def finish(
    run: str | Path,
    *,
    hours: float | None = None,
    minutes: float | None = None,
    seconds: float | None = None,
    data: Sources | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> Result:
    """Decay the learning rate to zero over the given time, and end the run.

    The time defaults to a fifth of what the run has used, but at most half of what it has left.
    If another process is training the run, that process does the work and this call waits for it.
    Otherwise `data` and `device` are as for `resume`. A finished run just returns its result.

    Raises:
        UserError: The run has nothing saved or has diverged, or its process stopped too soon.
        Interrupted: A signal stopped the run, which is saved.
    """
    given = sum(amount is not None for amount in (hours, minutes, seconds))
    if given > 1:
        raise UserError("Give only one of --hours, --minutes and --seconds.")
    decay_s = Budget.of(hours, minutes, seconds).seconds if given else None
    opened = runs.load_run(run)
    opened.refuse_snapshot()
    opened = runs.Run(held_run(opened.folder, opened.config.run_id))
    folder, request = opened.folder, FinishRequest(id=secrets.token_hex(8), seconds=decay_s)
    if opened.status != "interrupted":
        return resume(folder, quiet=quiet)
    if is_locked(folder):
        if data or device:
            raise UserError(f"{folder} is still training, so --data and --device cannot change.")
        write_stored(folder / REQUEST, request)
        with nullcontext() if quiet else messages_shown():
            result = _wait_for(opened)
        moved = {} if opened.folder == folder else {"moved_to": str(opened.folder)}
        return result.model_copy(update=moved)
    if opened.newest_checkpoint() is None:
        raise UserError(
            f"{folder} stopped before its first checkpoint, so there is nothing to finish. Start "
            f"it again with: {resume_command(folder)}"
        )
    write_stored(folder / REQUEST, request)
    try:
        return resume(folder, data=data, device=device, quiet=quiet)
    finally:  # a refusal leaves the run as it was, and after that its checkpoints hold the plan
        with suppress(FileNotFoundError):
            (opened.folder / REQUEST).unlink()


def _wait_for(run: runs.Run) -> Result:
    log.info("Asked the process that trains it to finish. That goes on if you stop waiting.")
    while is_locked(run.folder):
        time.sleep(WAIT_S)
    if run.status == "interrupted":
        raise UserError(
            f"The process that trained {run.folder} stopped before the end. This finishes it: "
            f"{resume_command(run.folder)}"
        )
    (run.folder / REQUEST).unlink(missing_ok=True)
    return run.result
