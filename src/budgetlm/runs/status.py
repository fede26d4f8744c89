"""How far a run has come, read from its folder without disturbing it."""

import time
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from budgetlm import runs
from budgetlm.io.paths import user_path
from budgetlm.runs.folder import is_locked
from budgetlm.runs.outlook import LAST_TIMESTAMP, Forecast, outlook, recent_speed, share_spent
from budgetlm.runs.schema import Metric, RunConfig
from budgetlm.spec import Spec


class RunStatus(Spec):
    """How far a run has come, and whether it is on track."""

    state: Literal["preparing", "training", "finished", "interrupted", "diverged"]
    """A run that was killed is `interrupted` too."""
    progress: float = 0.0
    """From 0 to 1. This and the rest are as of the last line of `metrics.jsonl`."""
    age_s: float | None = None
    """How long ago that was written. None before the first."""
    train_s: float = 0.0
    left_s: float | None = None
    """An estimate under a budget of tokens, and None before there is a speed to go by."""
    ends_at: str | None = None
    """When a run that is training should end, in ISO 8601."""
    ending_early: bool = False
    """Whether `finish` has cut the budget short."""
    steps: int = 0
    tokens: int = 0
    tokens_per_s: float | None = None
    share_of_planned_speed: float | None = None
    """The recent speed over the one that the recipe was sized for."""
    loss: float | None = None
    val_loss: float | None = None
    val_age_s: float | None = None
    """How much training there has been since `val_loss` was measured."""
    unigram_loss: float | None = None
    """The validation loss of guessing each token by its frequency."""
    forecast: Forecast | None = None
    """The final validation loss. None before the second validation, and once the run has ended."""
    warnings: list[str] = Field(default_factory=list)
    """That the run is stuck on the plateau, much slower than planned, or waiting for data."""
    checkpoint: str | None = None
    snapshots: list[str] = Field(default_factory=list)
    """The folders of the snapshots so far, relative to the run's."""
    events: list[str] = Field(default_factory=list)


def status(run: str | Path) -> RunStatus:
    """Read a run's progress. It may be training in another process."""
    if not runs.is_run(run) and is_locked(user_path(run)):
        return RunStatus(state="preparing")
    opened = runs.load_run(run)
    opened.refuse_snapshot()
    folder, config, training = opened.folder, opened.config, is_locked(opened.folder)
    result = None if training else opened.stored_result()
    lines = opened.metrics()
    is_dated = lines and (folder / runs.METRICS).exists()
    age_s = max(0.0, time.time() - (folder / runs.METRICS).stat().st_mtime) if is_dated else None
    last, ahead = (
        lines[-1] if lines else Metric(step=0, train_s=0.0, tokens=0),
        outlook(config, lines),
    )
    state = "training" if training else result.status if result else "interrupted"
    finished = result if state == "finished" else None
    speed = finished.tokens_per_s if finished else recent_speed(lines)
    left_s = 0.0 if finished else _left_s(config, last, speed)
    since_s = (age_s or 0.0) if training else 0.0
    val_loss, val_age_s = (finished.val_loss, 0.0) if finished else (None, None)
    if ahead.validated and not finished:
        val_loss = ahead.validated.val_loss
        val_age_s = last.train_s - ahead.validated.train_s + since_s
    progress = share_spent(config, last)
    if last.left_s is not None:
        progress = last.train_s / (last.train_s + last.left_s)
    is_going = state in ("training", "interrupted")
    checkpoints = sorted((folder / runs.CHECKPOINTS).glob("step-*.ckpt"))
    snapshots = filter(runs.is_run, sorted((folder / runs.SNAPSHOTS).glob("*")))
    return RunStatus(
        state=state,
        progress=1.0 if finished else progress,
        age_s=age_s,
        train_s=last.train_s,
        left_s=left_s,
        ends_at=_in(left_s - since_s) if training and left_s is not None else None,
        ending_early=last.left_s is not None or bool(result and result.ended_early),
        steps=last.step,
        tokens=last.tokens,
        tokens_per_s=speed,
        share_of_planned_speed=ahead.share_of_planned_speed if is_going else None,
        loss=next((line.loss for line in reversed(lines) if line.loss is not None), None),
        val_loss=val_loss,
        val_age_s=val_age_s,
        unigram_loss=result.unigram_loss if result else config.unigram_loss,
        forecast=ahead.forecast if is_going else None,
        warnings=list(ahead.warnings.values()) if is_going else [],
        checkpoint=checkpoints[-1].name if checkpoints else None,
        snapshots=[path.relative_to(folder).as_posix() for path in snapshots],
        events=[f"Step {line.step:,}: {line.event}" for line in lines if line.event],
    )


def _left_s(config: RunConfig, last: Metric, speed: float | None) -> float | None:
    if last.left_s is not None:
        return last.left_s
    if config.budget_s is not None:
        return max(0.0, config.budget_s - last.train_s)
    assert config.budget_tokens
    return max(0.0, (config.budget_tokens - last.tokens) / speed) if speed else None


def _in(seconds: float) -> str:
    then = datetime.fromtimestamp(min(time.time() + max(0.0, seconds), LAST_TIMESTAMP))
    return then.astimezone().isoformat(timespec="seconds")
