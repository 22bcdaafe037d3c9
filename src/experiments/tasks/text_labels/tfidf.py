"""TF-IDF under a linear model, which needs no Transformer and is hard to beat."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.tasks.text_labels.examples import Example, text_of
from experiments.tasks.text_labels.kinds import Kind

MAX_SECONDS = 40  # that it is expected to take
SHORT_TEXT = 400  # characters. Beyond this on average, runs of characters cost much and add little
# Seconds for each character of training text: to count its n-grams, and then for each label.
COSTS = {"characters": (3e-6, 1e-7), "words": (4e-7, 2e-8)}
MAX_WEIGHTS = 30_000_000  # for each kind of n-gram: its commonest ones times the labels


def affordable_unit(rows: int, characters: int, labels: int, fits: int) -> str | None:
    """The finest n-grams that stay within the limit, which is the same on every machine."""
    for unit, (counting, per_label) in COSTS.items():
        is_of_use = unit == "words" or characters <= SHORT_TEXT * rows
        if is_of_use and fits * characters * (counting + per_label * labels) <= MAX_SECONDS:
            return unit
    return None


def values(kind: Kind, train: Sequence[Example], asked: Sequence[Example], unit: str) -> np.ndarray:
    """For each example that is asked about, what `Kind.answer` takes."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_union

    common = {"sublinear_tf": True, "max_features": MAX_WEIGHTS // len(kind.labels.names)}
    counters = [TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **common)]
    if unit == "characters":
        counters.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **common))
    union = make_union(*counters)
    known, new = union.fit_transform(_texts(train)), union.transform(_texts(asked))
    targets = np.array([kind.targets(kind.gold_of(example)) for example in train], np.float32)
    if not kind.classes:
        return np.asarray(Ridge().fit(known, targets[:, 0]).predict(new))[:, None]
    weights = np.array(kind.weights or [1.0] * len(kind.classes))
    if kind.is_exclusive:
        classes = targets[:, 0].astype(int)
        margins = [
            _margins(known, classes == number, weights[classes], new) for number in range(len(weights))
        ]
    else:
        labels = zip(targets.T > 0, weights, strict=True)
        margins = [_margins(known, column, np.where(column, weight, 1.0), new) for column, weight in labels]
    return kind.values(3 * np.stack(margins, axis=1))  # so that the margins from -1 to 1 span the thresholds


def _texts(examples: Sequence[Example]) -> list[str]:
    return [text_of(example).replace("\0", " ") for example in examples]


def _margins(known: Any, applies: np.ndarray, row_weights: np.ndarray, new: Any) -> np.ndarray:
    from sklearn.svm import LinearSVC

    if applies.all() or not applies.any():
        return np.full(new.shape[0], 9.0 if applies.all() else -9.0, np.float32)
    with warnings.catch_warnings(action="ignore"):  # it need not converge to the last digit
        machine = LinearSVC(dual=True, tol=0.1, random_state=0).fit(known, applies, row_weights)
    return np.asarray(machine.decision_function(new), np.float32)
