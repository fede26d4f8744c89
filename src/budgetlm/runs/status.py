"""How far a run has come, read from its folder without disturbing it."""

import time
from pathlib import Path
from typing import Literal

from pydantic import Field

from budgetlm import runs
from budgetlm.runs.folder import is_locked
from budgetlm.runs.schema import Metric, Result
from budgetlm.spec import Spec


class RunStatus(Spec):
    """How far a run has come."""

    state: Literal["preparing", "training", "finished", "interrupted", "diverged"]
    """A run that was killed is `interrupted` too."""
    progress: float = 0.0
    """From 0 to 1. This and the rest are as of the last line of `metrics.jsonl`."""
    age_s: float | None = None
    """How long ago that was written. None before the first."""
    train_s: float = 0.0
    left_s: float | None = None
    """An estimate under a budget of tokens, and None before there is a speed to go by."""
    steps: int = 0
    tokens: int = 0
    tokens_per_s: float | None = None
    loss: float | None = None
    val_loss: float | None = None
    checkpoint: str | None = None
    events: list[str] = Field(default_factory=list)


def status(run: str | Path) -> RunStatus:
    """Read a run's progress. It may be training in another process."""
    if not runs.is_run(run) and is_locked(Path(run).expanduser()):
        return RunStatus(state="preparing")
    opened = runs.load_run(run)
    folder, config, training = opened.folder, opened.config, is_locked(opened.folder)
    result = opened.result if not training and (folder / runs.RESULT).exists() else None
    lines = opened.metrics()
    age_s = max(0.0, time.time() - (folder / runs.METRICS).stat().st_mtime) if lines else None
    last = lines[-1] if lines else Metric(step=0, train_s=0.0, tokens=0)
    state = "training" if training else result.status if result else "interrupted"
    speed = _recent_speed(lines) if state != "finished" or not result else result.tokens_per_s
    if config.budget_s is not None:
        progress = last.train_s / config.budget_s
        left_s: float | None = config.budget_s - last.train_s
    else:
        assert config.budget_tokens
        progress = last.tokens / config.budget_tokens
        left_s = (config.budget_tokens - last.tokens) / speed if speed else None
    scored: list[Metric | Result] = [*lines, *filter(None, [result])]
    checkpoints = sorted((folder / runs.CHECKPOINTS).glob("step-*.ckpt"))
    return RunStatus(
        state=state,
        progress=1.0 if state == "finished" else min(1.0, progress),
        age_s=age_s,
        train_s=last.train_s,
        left_s=0.0 if state == "finished" else left_s and max(0.0, left_s),
        steps=last.step,
        tokens=last.tokens,
        tokens_per_s=speed,
        loss=next((line.loss for line in reversed(lines) if line.loss is not None), None),
        val_loss=next((s.val_loss for s in reversed(scored) if s.val_loss is not None), None),
        checkpoint=checkpoints[-1].name if checkpoints else None,
        events=[f"Step {line.step:,}: {line.event}" for line in lines if line.event],
    )


def _recent_speed(lines: list[Metric]) -> float | None:
    recent = lines[-10:]
    seconds = recent[-1].train_s - recent[0].train_s if recent else 0.0
    return (recent[-1].tokens - recent[0].tokens) / seconds if seconds else None
