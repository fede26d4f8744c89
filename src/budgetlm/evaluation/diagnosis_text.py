"""A diagnosis of a user's own task, for a person to read."""

from collections.abc import Sequence

from budgetlm.evaluation.breakdown import NONE
from budgetlm.evaluation.results import Diagnosis, Lead, Settings, TaskResult
from budgetlm.io.text import counted, plain

MOST_CLASSES, MOST_IN_MATRIX, MOST_MISTAKES, NAME_WIDTH = 30, 10, 10, 24
_BASELINES = {"tfidf": "TF-IDF", "majority": "the majority baseline"}


def diagnosis_lines(task: TaskResult, settings: Settings) -> list[str]:
    if (found := task.diagnosis) is None:
        return []
    scores = ", ".join(f"{name} {score:.1f}" for name, score in found.metrics.items())
    whose = "The first seed's model" if len(task.scores) > 1 else "The model"
    lines = ["", f"{whose}: {scores}."]
    if found.classes:
        lines += ["", *_by_class(found)]
    if found.confusion:
        lines += ["", *(_matrix if len(found.classes) <= MOST_IN_MATRIX else _mistakes)(found)]
    lines.append("")
    if task.windowed_rows:
        lines.append(f"Read in windows: {counted(task.windowed_rows, 'long text')}.")
    if task.cut_rows:
        fix = "Raise --max-length" if settings.windows else "Add --windows"
        lines.append(f"Cut short: {counted(task.cut_rows, 'long text')}. {fix} to read more.")
    return lines + ([_verdict(found.lead, task.metric)] if found.lead else [])


def collapse_advice(settings: Settings, has_classes: bool) -> str:
    """Say what to try when a model gives one answer to everything."""
    flags = [f"--epochs {2 * settings.epochs}"]
    flags += ["--class-weights"] if has_classes and not settings.class_weights else []
    flags.append(f"--lr {settings.lr / 4:.2g} or --lr {settings.lr * 3:.2g}")
    return (
        "The model collapsed: it gives the same answer to every row, so it is of no use. Try "
        f"{', then '.join(flags)}. More rows or a better-pretrained model help too."
    )


def _verdict(lead: Lead, metric: str) -> str:
    baseline = _BASELINES[lead.baseline]
    margin = "too few rows to tell" if lead.ci is None else f"± {lead.ci:.1f} at 95%"
    figures = f"{lead.points:+.1f} {metric} against {lead.baseline_score:.1f} ({margin})"
    if lead.ci is None or abs(lead.points) <= lead.ci:
        return f"It does not clearly beat {baseline}: {figures}."
    return f"It {'beats' if lead.points > 0 else 'is worse than'} {baseline}: {figures}."


def _by_class(found: Diagnosis) -> list[str]:
    ranked = sorted(found.classes.items(), key=lambda pair: -pair[1].count)
    rows = [("class", "precision", "recall", "f1", "count")]
    rows += [
        (_name(name), f"{s.precision:.1f}", f"{s.recall:.1f}", f"{s.f1:.1f}", f"{s.count:,}")
        for name, s in ranked[:MOST_CLASSES]
    ]
    more = len(ranked) - MOST_CLASSES
    return _aligned(rows) + ([f"and {more:,} more, in the result's file"] if more > 0 else [])


def _matrix(found: Diagnosis) -> list[str]:
    names = sorted(found.classes, key=lambda name: -found.classes[name].count)
    has_none = NONE in found.confusion or any(NONE in row for row in found.confusion.values())
    names += [NONE] if has_none else []
    rows = [("right \\ given", *(_name(name, 12) for name in names))]
    for right in names:
        counts = found.confusion.get(right, {})
        cells = ("" if right == given == NONE else f"{counts.get(given, 0):,}" for given in names)
        rows.append((_name(right), *cells))
    return _aligned(rows)


def _mistakes(found: Diagnosis) -> list[str]:
    cells = ((n, a, b) for a, row in found.confusion.items() for b, n in row.items() if a != b)
    worst = sorted(cells, key=lambda cell: -cell[0])[:MOST_MISTAKES]
    rows = [(f"{_name(right)} as {_name(given)}", f"{count:,}") for count, right, given in worst]
    return _aligned([("commonest mistakes", "count"), *rows])


def _name(name: str, width: int = NAME_WIDTH) -> str:
    return (
        "(none)" if name == NONE else plain(name if len(name) <= width else name[: width - 1] + "…")
    )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
