"""An evaluation as text for a person to read."""

from statistics import stdev

from budgetlm.evaluation.diagnosis_text import diagnosis_lines
from budgetlm.evaluation.results import FINE_TUNING, OWN, Evaluation, TaskResult

_HEADER = ("task", "metric", "score", "sd", "range", "majority", "tf-idf", "trained", "scored", "")


def as_table(evaluation: Evaluation) -> str:
    """Format an evaluation as a titled table of scores, followed by any failures and caveats."""
    model, protocol = evaluation.model, evaluation.protocol
    shown = f"{model.name} (untrained)" if model.kind == "untrained" else model.name
    title = f"{shown} on {evaluation.suite}, protocol {protocol.name} v{protocol.version}"
    title += "".join(f", {key}={getattr(protocol.settings, key)}" for key in protocol.overridden)
    if evaluation.seeds_done:
        title += f", PARTIAL: {evaluation.seeds_done} of {protocol.settings.seeds} seeds"
    elif protocol.settings.seeds > 1:
        title += f", median of {protocol.settings.seeds} seeds"
    rows: list[tuple[str, ...]] = [_HEADER]
    for name, task in evaluation.tasks.items():
        rows.append(_row(name, task))
        rows += [(f"  {key}", "", f"{value:.2f}") for key, value in task.categories.items()]
    if evaluation.average is not None and len(evaluation.tasks) > 1:
        rows.append(("average", "", f"{evaluation.average:.2f}"))
    lines = [title, *(_aligned(rows) if evaluation.tasks else ())]
    lines += [f"{name} failed: {cause}" for name, cause in evaluation.failed.items()]
    for task in evaluation.tasks.values():
        lines += diagnosis_lines(task, protocol.settings)
    if evaluation.failed:
        lines.append("There is no average, because a task failed.")
    elif evaluation.seeds_done:
        lines.append("These scores will change as the other seeds finish.")
    elif evaluation.suite != OWN and not evaluation.complete:
        lines.append(f"This is a subset of {evaluation.suite}, not a score for the whole suite.")
    return "\n".join(lines)


def _row(name: str, task: TaskResult) -> tuple[str, ...]:
    several = len(task.scores) > 1
    notes = {
        task.method: task.method != FINE_TUNING,
        f"lr {task.lr}": task.lr,
        f"collapsed in {len(task.collapsed_seeds)} of {len(task.scores)}": task.collapsed,
        "partial data": task.complete is False,
        f"{task.skipped_rows:,} skipped": task.skipped_rows,
        f"{task.shared_rows:,} shared rows left out": task.shared_rows,
        f"{task.cut_rows:,} cut": task.cut_rows,
        "not averaged": not task.averaged,
    }
    return (
        name,
        task.metric,
        f"{task.score:.2f}",
        f"{stdev(task.scores):.2f}" if several else "-",
        f"{min(task.scores):.1f} to {max(task.scores):.1f}" if several else "-",
        "-" if task.majority is None else f"{task.majority:.2f}",
        "-" if task.tfidf is None else f"{task.tfidf:.2f}",
        f"{task.trained_rows:,}",
        f"{task.scored_rows:,}",
        ", ".join(note for note, applies in notes.items() if applies),
    )


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    """Align words to the left and numbers to the right, leaving out columns with no figure."""
    columns = [[row[index] for row in rows if index < len(row)] for index in range(len(_HEADER))]
    widths = [max(map(len, column)) for column in columns]
    empty = {index for index, column in enumerate(columns) if set(column[1:]) == {"-"}}
    numeric = range(2, len(_HEADER) - 1)
    return [
        "  ".join(
            cell.rjust(widths[index]) if index in numeric else cell.ljust(widths[index])
            for index, cell in enumerate(row)
            if index not in empty
        ).rstrip()
        for row in rows
    ]
