"""The power laws of Kaplan et al., arXiv:2001.08361, fitted to the logarithm of the loss.

N is the count of non-embedding parameters, and D of tokens.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtri

from budgetlm.analysis.intervals import CONFIDENCE, t_quantile
from budgetlm.analysis.trends import fit_line
from budgetlm.spec import Spec

LEAST_SPAN = 1.5
"""The least ratio of largest to smallest value. An exponent from a narrower range is noise."""
FEWEST_POINTS = 6
RESAMPLES = 200
EXPONENTS = 1e-3, 3.0


class SizeLaw(Spec):
    """L(N) = loss x (params / N) ^ alpha, which is equation 1.1 about a point among the data."""

    alpha: float
    ci: tuple[float, float]
    """The 95% interval of `alpha`."""
    params: float
    loss: float

    def predict(self, params: float) -> float:
        return self.loss * (self.params / params) ** self.alpha


class Fitted(Spec):
    """A fitted constant with its 95% bootstrap interval."""

    value: float
    ci: tuple[float, float]


class JointLaw(Spec):
    """L(N, D) = ((Nc / N) ^ (alpha_n / alpha_d) + Dc / D) ^ alpha_d: equation 1.5."""

    alpha_n: Fitted
    alpha_d: Fitted
    log10_nc: Fitted
    log10_dc: Fitted
    error: float
    """The root mean square of the points' relative deviations."""
    params: tuple[float, float]
    """The range of non-embedding parameters that was measured."""
    tokens: tuple[float, float]
    """The range of tokens that was measured."""

    def predict(self, params: float, tokens: float) -> float:
        sizes = self.alpha_n.value * (self.log10_nc.value * math.log(10) - math.log(params))
        data = self.alpha_d.value * (self.log10_dc.value * math.log(10) - math.log(tokens))
        return math.exp(_joined(sizes, data, self.alpha_d.value))


def fit_size_law(params: Sequence[float], losses: Sequence[float]) -> SizeLaw | None:
    """Fit L(N) to one mean loss for each shape. Return None if the sizes are too few or close."""
    if not _spans(params) or (line := fit_line(np.log(params), np.log(losses))) is None:
        return None
    middle = float(np.mean(np.log(params)))
    return SizeLaw(
        alpha=-line.slope,
        ci=(-line.ci[1], -line.ci[0]),
        params=math.exp(middle),
        loss=math.exp(line.at(middle)),
    )


def fit_joint_law(
    params: Sequence[float],
    tokens: Sequence[float],
    losses: Sequence[float],
    resamples: int = RESAMPLES,
) -> JointLaw | None:
    """Fit L(N, D), or return None if the points are too few or too close.

    Give one mean loss for each shape and budget, since their seeds share the law's misfit.
    """
    if len(losses) < FEWEST_POINTS or not (_spans(params) and _spans(tokens, fewest=2)):
        return None
    log_n, log_d, log_l = np.log(params), np.log(tokens), np.log(losses)
    # Nc and Dc lie far outside the data, so the search is over each term's value at its centre.
    n, d = log_n - log_n.mean(), log_d - log_d.mean()

    def curve(x: np.ndarray) -> np.ndarray:
        return _joined(x[2] - x[0] * n, x[3] - x[1] * d, x[1])

    def fit(target: np.ndarray, start: Sequence[float]) -> np.ndarray:
        low, high = ([bound] * 2 + [far] * 2 for bound, far in zip(EXPONENTS, (-9, 9), strict=True))
        return least_squares(lambda x: curve(x) - target, start, bounds=(low, high)).x

    def published(x: np.ndarray) -> np.ndarray:
        critical = x[2:] / x[:2] + [log_n.mean(), log_d.mean()]
        return np.concatenate([x[:2], critical / math.log(10)])

    level = log_l.mean()
    starts = ([alpha, alpha, level - alpha, level - alpha] for alpha in (0.03, 0.1, 0.5))
    best = min((fit(log_l, start) for start in starts), key=lambda x: np.std(curve(x) - log_l))
    residuals, degrees = log_l - curve(best), len(losses) - len(best)
    # Fitting shrinks the residuals, and a few of them give only a rough spread. Both are undone.
    widening = math.sqrt(len(losses) / degrees) * t_quantile(degrees) / ndtri((1 + CONFIDENCE) / 2)
    draws = np.random.default_rng(0).choice(widening * residuals, (resamples, len(losses)))
    refits = [published(fit(curve(best) + draw, list(best))) for draw in draws]
    ends = np.quantile(refits, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0).T.tolist()
    alpha_n, alpha_d, nc, dc = (
        Fitted(value=value, ci=tuple(ci))
        for value, ci in zip(published(best).tolist(), ends, strict=True)
    )
    return JointLaw(
        alpha_n=alpha_n,
        alpha_d=alpha_d,
        log10_nc=nc,
        log10_dc=dc,
        error=float(np.sqrt(np.mean(residuals**2))),
        params=(min(params), max(params)),
        tokens=(min(tokens), max(tokens)),
    )


def _joined(sizes: np.ndarray | float, data: np.ndarray | float, alpha_d: float) -> np.ndarray:
    """Combine the log losses that the size and the data would each give alone."""
    return alpha_d * np.logaddexp(sizes / alpha_d, data / alpha_d)


def _spans(values: Sequence[float], fewest: int = 3) -> bool:
    return len(set(values)) >= fewest and max(values) >= LEAST_SPAN * min(values)
