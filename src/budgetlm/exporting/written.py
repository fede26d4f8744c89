"""What the exports of a run and of a fine-tuned model both report."""

from typing import NamedTuple

from budgetlm.runs.schema import TrainedSoFar


class Written(NamedTuple):
    """The fields of `Exported` that depend on the model."""

    architecture: str
    remote_code: bool
    pipeline: str
    largest_difference: float
    trained_length: int
    unfinished: TrainedSoFar | None = None
