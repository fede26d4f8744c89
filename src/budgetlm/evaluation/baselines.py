"""What a task's training rows give without any pretrained model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from budgetlm.evaluation.tasks.examples import Example
from budgetlm.evaluation.tasks.suites import Task

_COSINE_WEIGHT = 3
"""Beside thousands of sparse features, the penalty would otherwise shrink the cosine too much."""


def majority_answers(
    task: Task, train: Sequence[Example], scored: Sequence[Example]
) -> list[Any] | None:
    """The commonest training label for every row, or None where that has no meaning."""
    if task.kind == "pairs":
        return [0.0] * len(scored)  # no preference between the two sentences
    if task.kind not in ("classes", "choice", "words") or not train:
        return None
    if task.kind == "words":
        tag = _commonest([tag for each in train for tag in each.label])
        return [(tag,) * len(each.label) for each in scored]
    return [_commonest([each.label for each in train])] * len(scored)


def _commonest(labels: Sequence[Any]) -> Any:
    counts = Counter(labels)
    return max(sorted(counts), key=counts.__getitem__)


def tfidf_answers(
    task: Task, train: Sequence[Example], scored: Sequence[Example]
) -> list[Any] | None:
    """The answers of a linear model on TF-IDF vectors, or None if the task has no such baseline.

    One text gives its words and its character n-grams. A pair gives the cosine, product and
    absolute difference of the two texts' character n-grams. These did best on held-out rows.
    """
    # scikit-learn takes a second to import, and only this suite needs it.
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_union

    labels, texts = [each.label for each in train], [text for each in train for text in each.texts]
    if task.kind not in ("classes", "number") or len(set(labels)) < 2 or not any(texts):
        return None
    is_pair = len(train[0].texts) == 2
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    if not is_pair:
        vectorizer = make_union(vectorizer, TfidfVectorizer(token_pattern=r"\S+"))
    vectorizer.fit(texts)

    def features(examples: Sequence[Example]) -> Any:
        first = vectorizer.transform([each.texts[0] for each in examples])
        if not is_pair:
            return first
        second = vectorizer.transform([each.texts[1] for each in examples])
        product = first.multiply(second)
        cosine = sparse.csr_array(product.sum(1))
        return sparse.hstack([_COSINE_WEIGHT * cosine, product, abs(first - second)], "csr")

    model = Ridge() if task.kind == "number" else LogisticRegression(max_iter=1000)
    return model.fit(features(train), labels).predict(features(scored)).tolist()
