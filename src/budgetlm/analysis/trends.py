"""How one quantity moves with another: lines, rank correlation and Pareto fronts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from budgetlm.analysis.intervals import t_quantile
from budgetlm.spec import Spec

FEWEST_PAIRS = 4


class Line(Spec):
    """A straight line, fitted by least squares."""

    slope: float
    ci: tuple[float, float]
    """The 95% interval of the slope."""
    intercept: float
    r_squared: float

    def at(self, x: float) -> float:
        return self.intercept + self.slope * x


class Correlation(Spec):
    """Spearman's rank correlation over a number of pairs."""

    rho: float
    p_value: float
    pairs: int


def fit_line(xs: ArrayLike, ys: ArrayLike) -> Line | None:
    """Fit a line. Return None for under three different xs, which leave nothing to check it."""
    if len(np.unique(np.asarray(xs))) < 3:
        return None
    found = stats.linregress(xs, ys)
    slope, error, r = np.nan_to_num([found.slope, found.stderr, found.rvalue]).tolist()
    margin = t_quantile(np.size(xs) - 2) * error
    ci = slope - margin, slope + margin
    return Line(slope=slope, ci=ci, intercept=float(found.intercept), r_squared=r**2)


def spearman(xs: Sequence[float], ys: Sequence[float]) -> Correlation | None:
    """Correlate by rank. Return None for too few pairs, or if either side is constant."""
    if len(xs) < FEWEST_PAIRS or len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    found = stats.spearmanr(xs, ys)
    return Correlation(rho=float(found.statistic), p_value=float(found.pvalue), pairs=len(xs))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Return the indexes of the points that no other beats on both counts. Lower is better."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=points.__getitem__):
        if (
            not front
            or points[index][1] < points[front[-1]][1]
            or points[index] == points[front[-1]]
        ):
            front.append(index)
    return front
