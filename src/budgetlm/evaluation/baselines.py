"""The baselines: what a task's training rows give without any pretrained model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from budgetlm.evaluation.tasks.examples import Example

_COSINE_WEIGHT = 3
"""Scales a pair's cosine up, or among thousands of sparse features the penalty would hide it."""


def commonest(labels: Iterable[Any]) -> Any:
    """Return the commonest label, and of several that tie the one that sorts first."""
    counts = Counter(labels)
    return max(sorted(counts), key=counts.__getitem__)


def majority_answers(train: Sequence[Example], scored: Sequence[Example]) -> list[Any] | None:
    """Answer every row with the commonest training label, or return None if there is none."""
    return [commonest(each.label for each in train)] * len(scored) if train else None


def tfidf_answers(
    model: Any, train: Sequence[Example], scored: Sequence[Example]
) -> list[Any] | None:
    """Fit a scikit-learn model to TF-IDF vectors and answer, or return None if it cannot learn."""
    if (features := tfidf_features(train, scored)) is None:
        return None
    return model.fit(features[0], [each.label for each in train]).predict(features[1]).tolist()


def linear_svm(weighted: bool) -> Any:
    """Make the classifier for a user's task. It needs fewer rows than a logistic regression."""
    from sklearn.svm import LinearSVC

    return LinearSVC(class_weight="balanced" if weighted else None, random_state=0, max_iter=5000)


def tfidf_features(train: Sequence[Example], scored: Sequence[Example]) -> tuple[Any, Any] | None:
    """Return the TF-IDF vectors of both, or None if there is nothing to learn.

    One text gives its words and its character n-grams. A pair gives the cosine, product and
    absolute difference of the two texts' character n-grams. These did best on held-out rows.
    """
    # scikit-learn takes a second to import, and most suites do not need it.
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    labels, texts = [each.label for each in train], [text for each in train for text in each.texts]
    if len(set(labels)) < 2 or not any(texts):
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

    return features(train), features(scored)
