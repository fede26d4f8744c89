"""Statistics over seeds: intervals, verdicts and ranks. Nothing here imports torch."""

from budgetlm.analysis.intervals import Estimate, estimate, mean_by_seed, prediction_interval
from budgetlm.analysis.ranks import shared_ranks
from budgetlm.analysis.verdicts import Difference, Verdict, difference, seeds_to_settle

__all__ = [
    "Difference",
    "Estimate",
    "Verdict",
    "difference",
    "estimate",
    "mean_by_seed",
    "prediction_interval",
    "seeds_to_settle",
    "shared_ranks",
]
