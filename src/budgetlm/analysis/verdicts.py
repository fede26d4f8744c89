"""Whether one recipe really beats another, and how many seeds it would take to know."""

import math
from typing import Literal

from budgetlm.analysis.intervals import CONFIDENCE, Estimate, t_quantile
from budgetlm.spec import Spec

Verdict = Literal["better", "worse", "cannot tell"]

POWER = 0.8
MOST_SEEDS = 1000
USUAL_SEEDS = 3


class Difference(Spec):
    """The gap between two estimates, and the verdict on the first."""

    mean: float
    """The first mean minus the second, whichever direction is better."""
    ci: tuple[float, float] | None
    """The gap's 95% interval, or None when a side has one seed."""
    verdict: Verdict


def difference(a: Estimate, b: Estimate, *, higher_is_better: bool = True) -> Difference:
    """Compare two independent sets of seeds. The verdict is on `a`."""
    gap = a.mean - b.mean
    if a.sd is None or b.sd is None:
        return Difference(mean=gap, ci=None, verdict="cannot tell")
    margin = _margin(a.sd, a.seeds, b.sd, b.seeds, (1 + CONFIDENCE) / 2)
    verdict: Verdict = "cannot tell"
    if abs(gap) > margin:
        verdict = "better" if (gap > 0) == higher_is_better else "worse"
    return Difference(mean=gap, ci=(gap - margin, gap + margin), verdict=verdict)


def seeds_to_settle(a: Estimate, b: Estimate) -> int | None:
    """Count the seeds that a side should have in all, for an 80% chance of a verdict.

    It takes the observed gap and spreads as true, so it is a rough guide. With one seed on a side
    there is no spread to go by, and the answer is the usual three. None means over `MOST_SEEDS`.
    """
    if a.sd is None or b.sd is None:
        return USUAL_SEEDS
    for seeds in range(min(a.seeds, b.seeds) + 1, MOST_SEEDS + 1):
        sides = a.sd, max(seeds, a.seeds), b.sd, max(seeds, b.seeds)
        if abs(a.mean - b.mean) > _margin(*sides, (1 + CONFIDENCE) / 2) + _margin(*sides, POWER):
            return seeds
    return None


def _margin(sd_a: float, n_a: int, sd_b: float, n_b: int, probability: float) -> float:
    """Return the wider of Welch's margin and the pooled one. With equal counts that is Welch's.

    Pooling is too bold when one recipe is noisier. Welch is too bold when the counts are lopsided:
    it calls two seeds of a recipe different from ten more of the same about 10% of the time.
    """
    error_a, error_b = sd_a**2 / n_a, sd_b**2 / n_b
    if error_a + error_b == 0:
        return 0.0
    share = error_a / (error_a + error_b)
    degrees = 1 / (share**2 / (n_a - 1) + (1 - share) ** 2 / (n_b - 1))
    welch = t_quantile(degrees, probability) * math.sqrt(error_a + error_b)
    variance = ((n_a - 1) * sd_a**2 + (n_b - 1) * sd_b**2) / (n_a + n_b - 2)
    pooled = t_quantile(n_a + n_b - 2, probability) * math.sqrt(variance * (1 / n_a + 1 / n_b))
    return max(welch, pooled)
