"""One part of a run, from building the model to the stored result."""

import logging
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Literal

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from safetensors.torch import save

from budgetlm import runs
from budgetlm.callbacks.checkpoints import CheckpointCallback
from budgetlm.callbacks.job_limit import JobLimitCallback
from budgetlm.callbacks.metrics import MetricsCallback
from budgetlm.callbacks.progress import ProgressCallback
from budgetlm.callbacks.signals import SignalCallback
from budgetlm.clock import Budget, Clock
from budgetlm.data.corpus import open_corpus
from budgetlm.errors import UserError
from budgetlm.io.files import replacing, write_stored
from budgetlm.io.text import duration
from budgetlm.model.compile import cache_state
from budgetlm.model.counting import count_params
from budgetlm.objective.priors import set_priors
from budgetlm.objective.validation import held_out, log_frequencies, mean_loss, unigram_loss
from budgetlm.recipe import recipe_hash
from budgetlm.runs.schema import Result, Status
from budgetlm.runtime.hardware import choose_hardware
from budgetlm.runtime.suspend import awake_s
from budgetlm.runtime.trainer import quiet_trainer
from budgetlm.training.batches import CorpusStream
from budgetlm.training.calibration import calibrate, seconds_per_row
from budgetlm.training.compile_policy import used_up
from budgetlm.training.distributed.process_group import ProcessGroup
from budgetlm.training.distributed.strategy import trainer_options
from budgetlm.training.loggers import opened_loggers
from budgetlm.training.memory import fit_micro_batch
from budgetlm.training.module import Pretraining
from budgetlm.training.uncharged_time import UnchargedTime

log = logging.getLogger(__name__)

FEWEST_STEPS, FEW_STEPS = 3, 100
QUICK_VALIDATION_BATCHES, QUICK_VALIDATION_ROWS = 4, 256


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. It is saved, and `resume` carries on."""

    def __init__(self, result: Result, signal: int) -> None:
        super().__init__("the run was interrupted and saved")
        self.result, self.signal = result, signal


@dataclass(frozen=True)
class Segment:
    """What the leader has settled before training."""

    folder: Path
    corpus: Path
    checkpoint: Path | None
    device: str
    compiled: bool
    job_ends: float | None
    """On the leader's monotonic clock."""
    quiet: bool
    preparing_s: float


class Session:
    now: Callable[[], float] = staticmethod(awake_s)
    extra_callbacks: tuple[Callback, ...] = ()
    """For a process that exists to watch one run, as those of `bench` do."""

    def __init__(self, part: Segment, group: ProcessGroup) -> None:
        self.part, self.group, self.run = part, group, runs.Run(part.folder)
        config, self.recipe = self.run.config, self.run.recipe
        self.hardware = group.own(choose_hardware(part.device, config.precision))
        self.corpus = open_corpus(part.corpus)
        self.stream = CorpusStream(self.corpus, self.recipe, config.seed, config.first_row)
        self.clock = Clock(Budget(config.budget_s, config.budget_tokens), self.now)
        setup = f"{group.size} x {self.hardware.name} ({self.hardware.precision})"
        self.uncharged = UnchargedTime({"data": part.preparing_s}, setup, torch.get_num_threads())
        self.cache: Literal["cold", "warm"] | None = cache_state() if config.compiled else None

    def train(self) -> Result:
        names = [] if self.group.rank else self.run.config.loggers
        with self.hardware.in_use(), opened_loggers(names, self.run) as loggers:
            module, signals = self._build(), SignalCallback()
            options = {"callbacks": self._callbacks(module, signals, loggers), "max_epochs": -1}
            with quiet_trainer(self.hardware, **options, **trainer_options(self.group)) as trainer:
                trainer.fit(module, ckpt_path=self.part.checkpoint, weights_only=True)
            if not self.clock.steps:
                raise self._nothing_trained()
            result = self.group.share(None if self.group.rank else self._finish(module))
        if signals.received and result.status == "interrupted":
            raise Interrupted(result, signals.received)
        return result

    def _build(self) -> Pretraining:
        with self.uncharged.free("model"):
            self.hardware.seed(self.stream.seed)
            model = self.recipe.model.build()
            set_priors(model, self.corpus.tokenizer, log_frequencies(self.corpus))
            if self.run.config.continued_from and self.part.checkpoint is None:
                self.run.load_weights(model, runs.FIRST_WEIGHTS)
            model.encoder.embedding.start_pretraining()
            model.to(self.hardware.device)
            micro = fit_micro_batch(
                model, self.stream, self.hardware, self.group.size, self.part.compiled
            )
        with self.uncharged.free("calibration"):
            self.calibration = calibrate(
                model, self.stream, self.hardware, self.clock.budget.seconds
            )
            row_s = self.group.share(seconds_per_row(model, self.stream, self.hardware, micro))
        if self.part.checkpoint is None and self.clock.budget.seconds is not None:
            self._check_steps(self.clock.budget.seconds, row_s / self.group.size)
        return Pretraining(model, self.stream, self.hardware, self.clock, micro, self.part.compiled)

    def _check_steps(self, budget_s: float, row_s: float) -> None:
        step_s = row_s * self.recipe.batch.rows(0.0)
        fix = "Give more time, or shrink the recipe with --set batch.size=... or model.width=..."
        cost = f"{self.clock.budget} is too short: one step takes about {duration(step_s)} here."
        if budget_s < FEWEST_STEPS * step_s:
            raise UserError(f"A budget of {cost} {fix}")
        if budget_s < FEW_STEPS * step_s:
            log.warning("To learn much, %s %s", cost, fix)

    def _nothing_trained(self) -> UserError:
        if self.clock.compile_s:
            return used_up(self.clock.budget, f"took {duration(self.clock.compile_s)}")
        return UserError(f"A budget of {self.clock.budget} is too short for a step. Give more.")

    def _callbacks(
        self, module: Pretraining, signals: SignalCallback, loggers: list[Logger]
    ) -> list[Callback]:
        budget, folder = module.budget, self.part.folder
        rows = min(QUICK_VALIDATION_ROWS, QUICK_VALIDATION_BATCHES * self.recipe.batch.rows(0.0))
        sample = held_out(self.corpus, self.recipe.model, module.micro, rows)

        def validate() -> float:
            with module.eagerly(), self.hardware.autocast():
                return mean_loss(module.model, sample)[0]

        every_s = self.run.config.checkpoint_s
        checkpoints = CheckpointCallback(folder / runs.CHECKPOINTS, every_s, budget=budget)
        callbacks: list[Callback] = [signals, budget, self.uncharged]
        if self.part.job_ends is not None:
            left_s = self.part.job_ends - time.monotonic()
            if left_s <= 0:
                log.warning("Starting up took all of --job-seconds. Give each job more time.")
            callbacks.append(JobLimitCallback(left_s, lambda: checkpoints.save_s))
        callbacks.append(MetricsCallback(folder / runs.METRICS, budget, validate, loggers))
        if not self.part.quiet:
            callbacks.append(ProgressCallback(budget))
        self._checkpoints = checkpoints
        return [*callbacks, checkpoints, *self.extra_callbacks]

    def _finish(self, module: Pretraining) -> Result:
        self.uncharged.add("saving", self._checkpoints.save_s)
        batches = held_out(self.corpus, self.recipe.model, module.micro)
        status: Status = "diverged" if module.guard.diverged else "interrupted"
        val_loss = None
        if status != "diverged" and module.budget.spent:
            with self.uncharged.free("validation"), module.eagerly():
                val_loss = mean_loss(module.model.to(self.hardware.device), batches)[0]
            if isfinite(val_loss) and not module.guard.lost:
                status = "finished"
            else:
                status, val_loss = "diverged", None
        try:
            if status == "finished":
                module.model.encoder.embedding.finish_pretraining()
                with (
                    self.uncharged.free("saving"),
                    replacing(self.part.folder / runs.WEIGHTS) as path,
                ):
                    path.write_bytes(save(module.model.cpu().state_dict()))
            result = self._result(module, status, val_loss, unigram_loss(self.corpus, batches))
            write_stored(self.part.folder / runs.RESULT, result)
        except OSError as error:
            raise UserError(
                f"Could not write to {self.part.folder} ({error.strerror}). Make room there, then "
                f"run: budgetlm resume {shlex.quote(str(self.part.folder))}"
            ) from None
        return result

    def _result(
        self, module: Pretraining, status: Status, val_loss: float | None, unigram: float
    ) -> Result:
        config, clock, setups = self.run.config, self.clock, self.uncharged.setups
        return Result(
            status=status,
            run_id=config.run_id,
            budget_s=config.budget_s,
            budget_tokens=config.budget_tokens,
            train_s=clock.elapsed_s,
            compile_s=clock.compile_s,
            data_wait_s=clock.data_wait_s,
            free_s=self.uncharged.free_s,
            compiled=clock.compile_s > 0,
            compile_cache=self.cache,
            precision=self.hardware.precision,
            device="cuda" if self.hardware.is_gpu else "cpu",
            # A run that changed hardware must not pass for one on either.
            device_name=self.hardware.name if len(setups) == 1 else ", then ".join(setups),
            devices=self.group.size,
            threads=self.uncharged.threads,
            calibration=self.calibration,
            seed=config.seed,
            steps=clock.steps,
            skipped_steps=module.guard.skipped,
            rollbacks=module.guard.rollbacks,
            micro_batch=module.micro,
            tokens=clock.tokens,
            tokens_per_s=clock.tokens_per_s,
            val_loss=val_loss,
            unigram_loss=unigram,
            params=count_params(self.recipe.model),
            recipe_name=self.recipe.name,
            recipe_hash=recipe_hash(self.recipe.model_dump(mode="json")),
            data_fingerprint=self.corpus.fingerprint,
            continued_from=config.continued_from,
        )
