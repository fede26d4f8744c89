"""The metrics, out of 100. They need no network, and are finite whatever a model answers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix
from torchmetrics.functional.regression import pearson_corrcoef, spearman_corrcoef
from torchmetrics.functional.text import squad

Values = Sequence[Any]


def compute(
    names: Iterable[str], predictions: Values, references: Values, groups: Values | None = None
) -> dict[str, float]:
    """Each named metric. `groups` says which rows form one question, for `group_match`."""
    if len(predictions) != len(references) or not len(references):
        raise ValueError(f"Got {len(predictions)} predictions for {len(references)} references.")
    scores = {}
    for name in names:
        if name != "group_match":
            share = METRICS[name](predictions, references)
        elif groups is None:
            raise ValueError("group_match needs the group of each row.")
        else:
            share = _group_match(predictions, references, groups)
        scores[name] = 100 * min(1.0, max(-1.0, share))
    return scores


def is_collapsed(predictions: Values) -> bool:
    """Whether a model gave one answer to all of several rows, or numbers that are not finite."""
    if isinstance(predictions[0], tuple):  # a tag for each word
        predictions = [tag for tags in predictions for tag in tags]
    if isinstance(predictions[0], float):
        if not all(map(math.isfinite, predictions)):
            return True
        # Padding moves float32 outputs in their last digits, which is not an answer.
        spread = max(predictions) - min(predictions)
        return len(predictions) > 1 and spread <= 1e-6 * max(map(abs, predictions))
    return len(predictions) > 1 and len(set(predictions)) == 1


def _confusion(predictions: Values, references: Values) -> Tensor:
    """Counts, with references down and predictions across."""
    pair = torch.tensor([list(predictions), list(references)])
    classes = max(2, int(pair.max()) + 1)
    return multiclass_confusion_matrix(pair[0], pair[1], classes).double()


def _accuracy(predictions: Values, references: Values) -> float:
    return float(_confusion(predictions, references).trace()) / len(references)


def _f1_by_class(predictions: Values, references: Values) -> Tensor:
    """NaN for a class that is neither predicted nor present."""
    counts = _confusion(predictions, references)
    return 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))


def _f1(predictions: Values, references: Values) -> float:
    return float(_f1_by_class(predictions, references)[1].nan_to_num())


def _macro_f1(predictions: Values, references: Values) -> float:
    return float(_f1_by_class(predictions, references).nanmean())


def _matthews(predictions: Values, references: Values) -> float:
    # torchmetrics' own version gives constant predictions a score other than zero.
    counts = _confusion(predictions, references)
    total, predicted, actual = counts.sum(), counts.sum(0), counts.sum(1)
    spread = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)
    return float((counts.trace() * total - predicted @ actual) / spread.sqrt()) if spread else 0.0


def _correlation(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Values, Values], float]:
    def correlate(predictions: Values, references: Values) -> float:
        pair = torch.tensor([list(predictions), list(references)], dtype=torch.float64)
        if len(references) < 2 or is_collapsed(pair[0].tolist()) or not pair[1].std() > 0:
            return 0.0
        # torchmetrics takes a small variance for none, so the scale is removed first.
        pair = (pair - pair.mean(1, keepdim=True)) / pair.std(1, keepdim=True)
        return float(function(pair[0], pair[1]))

    return correlate


def _answers(key: str) -> Callable[[Values, Values], float]:
    def match(predictions: Values, references: Values) -> float:
        # Row by row, because torchmetrics would keep the running sum in float32.
        return fmean(
            float(
                squad(
                    {"id": "", "prediction_text": prediction},
                    {"id": "", "answers": {"text": list(accepted)}},
                )[key]
            )
            / 100
            for prediction, accepted in zip(predictions, references, strict=True)
        )

    return match


def _sentence_match(predictions: Values, references: Values) -> float:
    return fmean(p == r for p, r in zip(predictions, references, strict=True))


def _word_accuracy(predictions: Values, references: Values) -> float:
    sentences = zip(predictions, references, strict=True)
    return fmean(p == r for found, right in sentences for p, r in zip(found, right, strict=True))


def _pair_accuracy(margins: Values, references: Values) -> float:
    """A margin is the first sentence's score less the second's. A tie, or a NaN, counts half."""
    signs = ((margin > 0) - (margin < 0) for margin in margins)
    return fmean((1 + s * (1 - 2 * right)) / 2 for s, right in zip(signs, references, strict=True))


def _group_match(predictions: Values, references: Values, groups: Values) -> float:
    right: dict[Any, bool] = defaultdict(lambda: True)
    for prediction, reference, group in zip(predictions, references, groups, strict=True):
        right[group] &= prediction == reference
    return fmean(right.values())


METRICS: dict[str, Callable[[Values, Values], float]] = {
    "accuracy": _accuracy,
    "f1": _f1,
    "macro_f1": _macro_f1,
    "matthews": _matthews,
    "pearson": _correlation(pearson_corrcoef),
    "spearman": _correlation(spearman_corrcoef),
    "exact_match": _answers("exact_match"),
    "answer_f1": _answers("f1"),
    "sentence_match": _sentence_match,
    "word_accuracy": _word_accuracy,
    "pair_accuracy": _pair_accuracy,
}
