"""What a model must beat to be worth its cost: a constant answer, and TF-IDF under a linear model.

Both are scored on the model's rows. TF-IDF also learns from the model's rows, with its class weights, and
gets its thresholds tuned if the model does.
"""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from experiments.core import fingerprints, source_code
from experiments.core.metrics import Metric, describe_scores
from experiments.runs.result import HEAD_ESTIMATE
from experiments.tasks.protocols import Baselines, Scores
from experiments.tasks.text_labels.examples import Example, Gold, text_of
from experiments.tasks.text_labels.kinds import Kind
from experiments.tasks.text_labels.problem import FOLDS, Problem

MAX_SECONDS = 40  # that TF-IDF is expected to take
SHORT_TEXT = 400  # characters. Beyond this on average, runs of characters cost much and add little
# Seconds for each character of training text: to count its n-grams, and then for each label.
COSTS = {"characters": (3e-6, 1e-7), "words": (4e-7, 2e-8)}
MAX_WEIGHTS = 30_000_000  # for each kind of n-gram: its commonest ones times the labels


def beside(problem: Problem, name: str, scores: Scores, metric: Metric[Any]) -> Baselines:
    """For the split of that name, on which the model has these scores."""
    dataset, scorer, kind = problem.task.dataset, problem.scorer, problem.scorer.kind
    is_estimate = name == HEAD_ESTIMATE
    train = problem.head_split if is_estimate else problem.splits.get("train")
    split = problem.head_split if is_estimate else problem.splits[name]
    examples, folds = list(dataset.examples(split)), dataset.folds_within(split, FOLDS) if is_estimate else []
    asked = [_labelled(compress(examples, fold.held_out)) for fold in folds] or [_labelled(examples)]
    gold: list[Any] = [kind.gold_of(example) for part in asked for example in part]

    def scored(answers: Sequence[Gold]) -> Scores:
        pairs: Any = [{kind.key: answer, "gold": right} for answer, right in zip(answers, gold, strict=True)]
        return {plain.name: plain.score(pairs) for plain in scorer.plain_metrics if plain.score}

    constants = [scored([answer] * len(gold)) for answer in kind.constants(gold)]
    best = {
        plain.name: max((row[plain.name] for row in constants), key=plain.gain)
        for plain in scorer.plain_metrics
    }
    results = {"majority": {"examples": len(gold), **best}}
    remarks = {"baseline": f"{describe_scores(best, scorer.shown_metrics)} (the best constant answer)"}
    if not (train and dataset.count(train)):
        return Baselines(results, remarks)
    (rows, characters), labels = dataset.summarised(train, _size), len(kind.labels.names)
    if not (unit := _affordable_unit(rows, characters, labels, FOLDS if is_estimate else 1)):
        remarks["tfidf"] = (
            f"skipped, since {characters:,} characters with {labels:,} labels "
            f"are past its limit of about {MAX_SECONDS} seconds"
        )
        return Baselines(results, remarks)
    synthetic, tunes = problem.featurizer.added_examples(), name == "eval" and scorer.tunes_thresholds

    def answers() -> list[Gold]:
        known = [_labelled(compress(examples, fold.kept)) for fold in folds]
        trials = zip(known or [_labelled(dataset.examples(train))], asked, strict=True)
        values = (row for old, new in trials for row in _tfidf(kind, [*old, *synthetic], new, unit))
        # Only thresholds need the probabilities, which take much memory where there are many classes.
        plain = map(dataclasses.replace(kind, thresholds=None).answer, values)
        predictions: Iterable[Any] = (row | {"gold": right} for row, right in zip(plain, gold, strict=True))
        if tunes and (tuned := scorer.tune(predictions := list(predictions))):
            predictions = map(tuned.decide, predictions)
        return [prediction[kind.key] for prediction in predictions]

    key = [*map(dataset.cache_key, (train, split)), fingerprints.of_bytes(np.array(folds).tobytes())]
    key += [repr((kind, synthetic, unit, tunes)), source_code.of_modules([__name__])]
    rival = scored(fingerprints.remembered(problem.task.config.cache, key, answers))
    results["tfidf"] = {"examples": len(gold), **rival, "training_rows": rows}
    remarks["tfidf"] = f"{describe_scores(rival, scorer.shown_metrics)} (word counts under a linear model)"
    judge = metric if metric.name in rival else scorer.metrics[0]
    if judge.name in rival and judge.gain(scores[judge.name]) < judge.gain(rival[judge.name]):
        advice = "recipe=quick, or more trainer.epochs"
        if problem.task.settings.head_init == "fitted":
            advice = "model=mpnet, or model=minilm_multilingual for other languages"
        remarks["warning_below_baseline"] = (
            f"The model's {judge.name} is below that of TF-IDF, which needs no Transformer. Try {advice}."
        )
    return Baselines(results, remarks)


def _affordable_unit(rows: int, characters: int, labels: int, fits: int) -> str | None:
    """The finest n-grams that stay within the limit, which is the same on every machine."""
    for unit, (counting, per_label) in COSTS.items():
        is_of_use = unit == "words" or characters <= SHORT_TEXT * rows
        if is_of_use and fits * characters * (counting + per_label * labels) <= MAX_SECONDS:
            return unit
    return None


def _tfidf(kind: Kind, train: Sequence[Example], asked: Sequence[Example], unit: str) -> np.ndarray:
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
        questions = ((classes == number, weights[classes]) for number in range(len(weights)))
    else:
        labels = zip(targets.T > 0, weights, strict=True)
        questions = ((column, np.where(column, weight, 1.0)) for column, weight in labels)
    margins = [_margins(known, applies, row_weights, new) for applies, row_weights in questions]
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


def _labelled(examples: Iterable[Example]) -> list[Example]:
    return [example for example in examples if example.label is not None]


def _size(examples: Iterator[Example]) -> tuple[int, int]:
    lengths = [len(text_of(example)) for example in examples]
    return len(lengths), sum(lengths)
