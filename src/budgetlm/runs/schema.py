"""What a run stores about itself: `run.json`, `result.json`, `env.json` and `metrics.jsonl`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from budgetlm.clock import Budget, Clock
from budgetlm.data.config import DataConfig
from budgetlm.model.counting import Params
from budgetlm.runtime.hardware import Precision
from budgetlm.runtime.trials import Outcome
from budgetlm.spec import Spec, Stored, unstored

Status = Literal["finished", "interrupted", "diverged"]
Attention = Literal["default", "fused", "unfused", "flash", "cudnn", "efficient"]
Matmul = Literal["default", "onednn"]


class Paths(Spec):
    """The optional ways to compute that a run took. They change its speed, and not its recipe."""

    threads: int
    """The CPU threads of one process."""
    workers: int = 1
    """The micro-batches that a CPU ran at once, each on its share of the threads."""
    matmul: Matmul = "default"
    """The library for a CPU's fp32 matrix products."""
    attention: Attention = "default"
    """The attention kernel that was preferred."""
    compile: bool = False
    """Whether the model was compiled."""
    cuda_graphs: bool = False
    """Whether the passes were replayed from CUDA graphs."""

    @property
    def flags(self) -> str:
        """The flags of `train` that pin these paths."""
        named: dict[str, object] = {"threads": self.threads, "workers": self.workers}
        named |= {"matmul": self.matmul, "attention": self.attention}
        switches = {"compile": self.compile, "cuda-graphs": self.cuda_graphs}
        words = [f"--{name} {value}" for name, value in named.items()]
        return " ".join(words + [f"--{'' if on else 'no-'}{name}" for name, on in switches.items()])


class Pins(Spec):
    """The paths that flags have fixed. Trials choose the others."""

    threads: int | None = None
    workers: int | None = None
    matmul: Matmul | None = None
    attention: Attention | None = None
    compile: bool | None = None
    cuda_graphs: bool | None = None


class CorpusSource(DataConfig):
    """Where a run's corpus is, beside the options that prepare it again if it is gone."""

    fingerprint: str
    folder: str
    folder_from_run: str
    """The relative path, for a run and a corpus that were moved together."""
    public_sources: list[str]
    """The sources that anyone can get: the embedded corpus, and Hub data sets at their commits."""

    def places(self, run: Path) -> list[Path]:
        """List where the corpus of the run in this folder may be, the likelier first."""
        return [run.resolve() / self.folder_from_run, Path(self.folder)]


class RunConfig(Stored):
    """Everything about a run but its recipe. `run.json` stores it, with local paths."""

    run_id: str
    budget_s: float | None
    """The budget in seconds. None under a budget of tokens."""
    budget_tokens: int | None
    seed: int
    data: CorpusSource
    device: str
    devices: int
    """The number of processes, each with its own device."""
    precision: Precision | Literal["auto"]
    compiled: bool
    """Whether the run may compile. Unless `pins` says so, a trial has the last word."""
    pins: Annotated[Pins, unstored(Pins())] = Pins()
    checkpoint_s: float
    """The time between checkpoints."""
    loggers: list[str]
    continued_from: str | None
    """As in the result."""
    first_row: int
    """The index in the stream of the run's first sequence."""
    parent_val_loss: Annotated[float | None, unstored(None)] = None
    """That run's validation loss, if it was measured as this run's will be."""
    unigram_loss: Annotated[float | None, unstored(None)] = None
    """As in the result. Older runs lack this key and the next."""
    planned_tokens_per_s: Annotated[float | None, unstored(None)] = None
    """The speed that the recipe was sized for."""
    snapshots: Annotated[list[float], unstored([])] = Field(default_factory=list)
    """The shares of the budget at which the weights are kept."""

    # These hold until the process ends. They are not stored, and `resume` sets them anew.
    folder: Path = Field(default=Path(), exclude=True)
    checkpoint: Path | None = Field(default=None, exclude=True)
    job_ends: float | None = Field(default=None, exclude=True)
    """When the job must have saved and exited, on the first process's monotonic clock."""
    quiet: bool = Field(default=False, exclude=True)
    preparing_s: float = Field(default=0.0, exclude=True)

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        given = [amount for amount in (self.budget_s, self.budget_tokens) if amount is not None]
        if len(given) != 1 or given[0] <= 0:
            raise ValueError("it needs exactly one budget, above zero")
        return self

    @property
    def budget(self) -> Budget:
        return Budget(self.budget_s, self.budget_tokens)


class Calibration(Spec):
    """Short timings taken before the clock starts."""

    matmul_flops_per_s: float
    """The speed of a large matrix product at the run's precision. It shows a busy machine."""
    latency_ms: float
    """The time of the encoder's forward pass over one sequence, eager."""


class Result(Stored):
    """The outcome of training, as `result.json` stores it."""

    status: Status
    """`resume` carries on an `interrupted` run. A `diverged` one has no model."""
    run_id: str
    """A random id, so that two copies of one run can be told from two runs."""
    budget_s: float | None
    """The budget in seconds. None under a budget of tokens."""
    budget_tokens: int | None
    train_s: float
    """All charged time. It includes `compile_s` and `data_wait_s`."""
    compile_s: float
    """The time spent compiling and capturing CUDA graphs, with their trials."""
    data_wait_s: float
    """The time spent making batches."""
    free_s: dict[str, float]
    """Time that the budget is not charged for, by purpose."""
    compiled: bool
    compile_cache: Literal["cold", "warm"] | None
    """Whether torch had compiled anything on this machine before. None for an eager run."""
    precision: Precision
    device: Literal["cpu", "cuda"]
    device_name: str
    devices: int
    """The number of processes, each with its own device."""
    threads: int
    """The most CPU threads that one process could use."""
    paths: Annotated[Paths | None, unstored(None)] = None
    """The optional ways to compute that the run's last part took. Older runs lack the key."""
    trials: Annotated[list[Outcome], unstored([])] = Field(default_factory=list)
    """How each path that was tried for that part did."""
    calibration: Calibration
    seed: int
    steps: int
    skipped_steps: int
    """Steps that changed no weight, because the loss spiked or a gradient was not finite."""
    rollbacks: int = 0
    """Returns to earlier weights after such steps persisted. Each halves the learning rate."""
    micro_batch: int
    """The number of sequences in one forward pass, at the end."""
    tokens: int
    """The number of tokens trained on."""
    tokens_per_s: float
    """The speed over the charged time after compilation."""
    val_loss: float | None
    """The validation loss. None unless the run finished."""
    long_val_loss: Annotated[float | None, unstored(None)] = None
    """The loss on the same text in sequences of `model.long_length`, if the recipe has one."""
    long_steps: Annotated[int, unstored(0)] = 0
    """How many of the steps were on such sequences."""
    unigram_loss: float
    """The validation loss of guessing each token by its frequency."""
    params: Params
    recipe_name: str
    recipe_hash: str
    """A hash of every recipe key that can change what is learned."""
    data_fingerprint: str
    """A hash of the corpus's tokenizer and tokens."""
    continued_from: str | None = None
    """The id of the run that gave the first weights, or a model's name and hash, if any."""
    parent_val_loss: Annotated[float | None, unstored(None)] = None
    """The loss of those first weights on this run's validation text."""
    ended_early: Annotated[bool, unstored(False)] = False
    """Whether `finish` cut the budget short. Such a run enters no track and no comparison."""
    moved_to: Annotated[str | None, unstored(None)] = None
    """Where the run is, if its folder was renamed while it trained. It is never in the file."""


class TrainedSoFar(Spec):
    """How far a run had come when weights were taken from it before its end."""

    progress: float
    """The share of the budget that was spent, from 0 to 1."""
    steps: int
    tokens: int
    train_s: float

    @classmethod
    def on(cls, clock: Clock) -> "TrainedSoFar":
        elapsed_s, planned = clock.elapsed_s, clock.planned
        spent = clock.tokens / planned.tokens if planned.tokens else 0.0
        spent = elapsed_s / planned.seconds if planned.seconds else spent
        return cls(
            progress=min(1.0, spent), steps=clock.steps, tokens=clock.tokens, train_s=elapsed_s
        )

    def __str__(self) -> str:
        return f"step {self.steps:,}, {self.progress:.0%} into its budget"


class Snapshot(Stored):
    """Marks a folder as a snapshot of a run. `snapshot.json` stores it."""

    taken: TrainedSoFar


class Environment(Stored):
    """The software that began a run, as `env.json` stores it."""

    python: str
    platform: str
    versions: dict[str, str]


class Metric(Stored):
    """One line of `metrics.jsonl`."""

    step: int
    train_s: float
    """The charged time so far."""
    tokens: int
    loss: float | None = None
    """The mean loss since the line before, under the recipe's own objective and masking rate."""
    val_loss: float | None = None
    """The loss on the first held-out sequences only, so it differs a little from the result's."""
    lr: float | None = None
    batch_rows: int | None = None
    """The number of sequences in the step."""
    mask_rate: float | None = None
    grad_norm: float | None = None
    """The gradient's norm before clipping."""
    data_wait_s: float | None = None
    """The time so far that went on making batches."""
    left_s: float | None = None
    """The time to the end, once `finish` has cut the budget short."""
    event: str | None = None
    """A skipped step, a rollback or another fault that training went on from."""
