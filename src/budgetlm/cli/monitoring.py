"""The `status`, `report` and `doctor` commands."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgetlm.cli.common import Device, Json, RunFolder, print_json
from budgetlm.io.text import duration, plain

if TYPE_CHECKING:
    from budgetlm.runs.status import RunStatus

_EVENTS_SHOWN = 3


def status(run: RunFolder, as_json: Json = False) -> None:
    """Say how far a run has come, and whether it is on track. It may still be training."""
    from budgetlm.runs.status import status

    now = status(run)
    if as_json:
        print_json(now)
        return
    if now.state == "preparing":
        print("It is preparing its corpus. The clock has not started.")
        return
    for name, fact in _facts(now):
        print(f"{name:<10}{plain(fact)}")
    if now.state == "interrupted":
        print(f"Next: budgetlm resume {shlex.quote(str(run))}")


def _facts(now: "RunStatus") -> Iterator[tuple[str, str]]:
    from budgetlm.runs.outlook import ago, time_of_day

    def listed(*parts: object) -> str:
        return ", ".join(str(part) for part in parts if part)

    going, done = now.state in ("training", "interrupted"), f"{now.progress:.0%} done"
    early = "cut short by `finish`" if now.ending_early else None
    yield "State", listed(now.state, now.state != "finished" and done, early)
    left = going and now.left_s is not None and f"{duration(now.left_s)} left"
    as_of = going and now.age_s is not None and f"as of {ago(now.age_s)}"
    yield "Time", listed(f"{duration(now.train_s)} used", left, as_of)
    if now.ends_at:
        yield "Ends", f"at about {time_of_day(datetime.fromisoformat(now.ends_at).timestamp())}"
    speed = now.tokens_per_s and f"{now.tokens_per_s:,.0f} tokens/s"
    planned = (
        now.share_of_planned_speed and f"{now.share_of_planned_speed:.0%} of the planned speed"
    )
    yield "Work", listed(f"{now.steps:,} steps", f"{now.tokens:,} tokens", speed, planned)
    training = now.loss is not None and f"{now.loss:.3f} in training"
    age = f" ({ago(now.val_age_s)})" if going and now.val_age_s is not None else ""
    validation = now.val_loss is not None and f"{now.val_loss:.3f} in validation{age}"
    yield "Loss", listed(training, validation) or "none yet: the first comes at 0.5% of the budget"
    if now.unigram_loss:
        yield "Unigram", f"{now.unigram_loss:.3f}, the loss of token frequencies alone"
    if now.forecast:
        yield "Forecast", f"a final validation loss of {now.forecast}"
    yield "Saved", listed(now.checkpoint or "no checkpoint yet", *now.snapshots)
    if now.events:
        yield "Faults", f"{len(now.events)}. " + "; ".join(now.events[-_EVENTS_SHOWN:])
    yield from (("Warning", warning) for warning in now.warnings)


def report(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a sweep's folder.")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write (default: report.html in DIR).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Plot a run's progress, or a sweep's findings, on one page."""
    from budgetlm.api import report
    from budgetlm.studies.summary import summarise
    from budgetlm.studies.sweep_plan import is_study

    page = report(run, out)
    facts, written = {"page": str(page)}, str(page)
    if is_study(run):
        facts |= {"csv": str(page.with_suffix(".csv"))} | summarise(run).model_dump(mode="json")
        written += f" and {facts['csv']}"
    print_json(facts) if as_json else print(f"Wrote {written}")


def doctor(
    hours: Annotated[float, typer.Option(help="The budget that the disk must suit.")] = 24.0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Name what on this machine would spoil a long run.

    It runs a small calculation and a tiny compilation, which can take a minute the first time.
    """
    from budgetlm.planning.doctor import doctor

    found = doctor(hours, device)
    if as_json:
        print_json(found)
    else:
        for check in found.checks:
            print(f"{'ok' if check.ok else 'PROBLEM':<9}{check.name:<10}{check.detail}")
    raise typer.Exit(0 if found.ok else 1)
