"""`--eval`: the evaluation that follows `train` or `resume`."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgetlm.errors import UserError

if TYPE_CHECKING:
    from budgetlm.evaluation.api import Evaluated

log = logging.getLogger(__name__)

Eval = Annotated[bool, typer.Option("--eval", help="Evaluate the model when the clock stops.")]
EvalSuite = Annotated[
    str | None, typer.Option(help="Default: glue. small suits models trained for minutes.")
]
EvalData = Annotated[
    Path | None, typer.Option(help="A local copy of the tasks (default: download them).")
]
EvalProtocol = Annotated[
    str | None, typer.Option(help="Default: the suite's own, or quick for glue on a CPU.")
]


@dataclass(frozen=True)
class EvalAfterTrain:
    suite: str
    protocol: str
    data: Path | None
    device: str

    @classmethod
    def checked(
        cls,
        wanted: bool,
        suite: str | None,
        data: Path | None,
        protocol: str | None,
        device: str,
        in_job: bool,
    ) -> "EvalAfterTrain | None":
        """Reads all the tasks now, so that none is found missing after the budget is spent."""
        if not wanted:
            if suite or data or protocol:
                raise UserError(
                    "--eval-suite, --eval-data and --eval-protocol go with --eval. Add it."
                )
            return None
        if in_job:
            raise UserError("--eval could overrun a job's limit. Run `budgetlm eval` afterwards.")
        from budgetlm.evaluation.api import check_tasks
        from budgetlm.evaluation.tasks.suites import find_suite
        from budgetlm.runtime.hardware import choose_hardware

        chosen = find_suite(suite or "glue")
        too_slow = chosen.name == "glue" and not choose_hardware(device).is_gpu
        protocol = protocol or ("quick" if too_slow else chosen.protocol)
        log.info("Checking the task data for --eval.")
        try:
            check_tasks(chosen.name, None, protocol, data)
        except UserError as error:
            raise UserError(str(error).replace("--data", "--eval-data")) from None
        return cls(chosen.name, protocol, data, device)

    @property
    def flags(self) -> str:
        data = ["--eval-data", str(self.data)] if self.data else []
        suite = [] if self.suite == "glue" else ["--eval-suite", self.suite]
        return " " + shlex.join(["--eval", *suite, "--eval-protocol", self.protocol, *data])

    def evaluate(self, run: Path, show: bool) -> "Evaluated":
        from budgetlm.evaluation.api import evaluate
        from budgetlm.evaluation.table import as_table

        result = evaluate(
            run, suite=self.suite, protocol=self.protocol, data=self.data, device=self.device
        )
        if show:
            print(f"{as_table(result)}\nResult: {result.file}")
        return result
