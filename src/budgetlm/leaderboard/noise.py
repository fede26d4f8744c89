"""Noisy machines: how fast each run's was, and its time on the track's typical machine."""

from collections.abc import Sequence
from statistics import median

from budgetlm.runs.schema import Result

SLOW, FAST = 0.8, 1.25
"""A guess at "much": a fifth of the budget, which is more than most recipe changes are worth."""


def machine_speeds(results: Sequence[Result]) -> dict[str, float]:
    """Each run's calibration over its track's median, by run id.

    The calibration is a matrix product at the run's precision, so only equal precisions compare.
    """
    speeds = {}
    for result in results:
        peers = [each for each in results if each.precision == result.precision]
        if len(peers) == 2:
            # The median of two lies between them and would hide half of the gap.
            peers = [each for each in peers if each is not result]
        typical = median(each.calibration.matmul_flops_per_s for each in peers)
        speeds[result.run_id] = result.calibration.matmul_flops_per_s / typical
    return speeds


def is_unusual(speed: float) -> bool:
    return not SLOW <= speed <= FAST


def reference_s_per_token(results: Sequence[Result], speeds: dict[str, float]) -> float:
    """What a token of one recipe costs on the reference machine, from that recipe's runs.

    No Train No Gain (Kaddour et al., arXiv:2307.06440) multiplies a run's iterations by their cost
    on one named machine. We count tokens, because batches grow during a run, and our reference is
    the track's typical machine. A recipe that never ran on one is scaled by its calibration.
    """
    typical = [1 / each.tokens_per_s for each in results if not is_unusual(speeds[each.run_id])]
    return median(typical or [speeds[each.run_id] / each.tokens_per_s for each in results])
