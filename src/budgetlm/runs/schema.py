"""What a run stores about itself: `run.json`, `result.json`, `env.json` and `metrics.jsonl`."""

from typing import Literal

from budgetlm.model.counting import Params
from budgetlm.runtime.hardware import Precision
from budgetlm.spec import Spec, Stored

Status = Literal["finished", "interrupted", "diverged"]


class CorpusSource(Spec):
    """Where a run's corpus is, and how to prepare it again if it is gone."""

    fingerprint: str
    folder: str
    folder_from_run: str
    """Relative, for a run and a corpus that were moved together."""
    sources: list[str]
    validation: list[str]
    vocab_size: int | None
    tokenizer: str | None
    text_column: str | None
    encoding: str
    tokens_wanted: int
    public_sources: list[str]
    """Those that anyone can get: the embedded corpus, and Hub data sets at their commits."""


class RunConfig(Stored):
    """What `train` was asked for, which is all that `resume` needs. It holds local paths."""

    run_id: str
    budget_s: float | None
    budget_tokens: int | None
    seed: int
    data: CorpusSource
    device: str
    devices: int
    precision: Precision | Literal["auto"]
    compiled: bool
    checkpoint_s: float
    loggers: list[str]
    continued_from: str | None
    """The id of the run that gave the first weights. None from scratch."""
    first_row: int
    """Where in the stream the run begins."""


class Calibration(Spec):
    """Short timings taken before the clock starts."""

    matmul_flops_per_s: float
    """A fixed large matrix product at the run's precision. It shows a slow or busy machine."""
    latency_ms: float
    """The encoder's forward pass over one row, eager."""


class Result(Stored):
    status: Status
    run_id: str
    """Random, so that two copies of one run can be told from two runs."""
    budget_s: float | None
    budget_tokens: int | None
    train_s: float
    """All charged time. It includes `compile_s` and `data_wait_s`."""
    compile_s: float
    data_wait_s: float
    free_s: dict[str, float]
    """Time that the budget is not charged for, by purpose."""
    compiled: bool
    compile_cache: Literal["cold", "warm"] | None
    precision: Precision
    device: Literal["cpu", "cuda"]
    device_name: str
    devices: int
    threads: int
    calibration: Calibration
    seed: int
    steps: int
    skipped_steps: int
    """Steps that changed no weight, because the loss spiked or a gradient was not finite."""
    rollbacks: int = 0
    """Returns to earlier weights after such steps persisted. Each halves the learning rate."""
    micro_batch: int
    tokens: int
    tokens_per_s: float
    """Over the charged time after compilation."""
    val_loss: float | None
    """None unless the run finished."""
    unigram_loss: float
    params: Params
    recipe_name: str
    recipe_hash: str
    data_fingerprint: str
    continued_from: str | None = None
    """The id of the run that gave the first weights. None from scratch."""


class Environment(Stored):
    python: str
    platform: str
    versions: dict[str, str]


class Metric(Stored):
    """One line of `metrics.jsonl`."""

    step: int
    train_s: float
    tokens: int
    loss: float | None = None
    """The mean since the line before, under the recipe's own objective and masking rate."""
    val_loss: float | None = None
    """On the first held-out rows only, so it differs a little from the result's."""
    lr: float | None = None
    batch_rows: int | None = None
    mask_rate: float | None = None
    grad_norm: float | None = None
    event: str | None = None
    """A skipped step, a rollback or another fault that training went on from."""
