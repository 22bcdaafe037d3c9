"""What a model must beat to be worth its cost: a constant answer, and TF-IDF under a linear model.

Both are scored on the model's rows. TF-IDF also learns from the model's rows, with its class weights, and
gets its thresholds tuned if the model does.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from experiments.core import fingerprints, source_code
from experiments.core.metrics import Metric, describe_scores
from experiments.runs.result import HEAD_ESTIMATE
from experiments.tasks.protocols import Baselines, Scores
from experiments.tasks.text_labels import tfidf
from experiments.tasks.text_labels.examples import Example, Gold, text_of
from experiments.tasks.text_labels.problem import FOLDS, Problem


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
        pairs: list[Any] = [
            {kind.key: answer, "gold": right} for answer, right in zip(answers, gold, strict=True)
        ]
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
    if not (unit := tfidf.affordable_unit(rows, characters, labels, FOLDS if is_estimate else 1)):
        remarks["tfidf"] = (
            f"skipped, since {characters:,} characters with {labels:,} labels "
            f"are past its limit of about {tfidf.MAX_SECONDS} seconds"
        )
        return Baselines(results, remarks)
    synthetic, tunes = problem.featurizer.added_examples(), name == "eval" and scorer.tunes_thresholds

    def answers() -> list[Gold]:
        known = [compress(examples, fold.kept) for fold in folds] or [dataset.examples(train)]
        trials = zip(known, asked, strict=True)
        values = (
            row for old, new in trials for row in tfidf.values(kind, [*_labelled(old), *synthetic], new, unit)
        )
        # Only thresholds need the probabilities, which take much memory where there are many classes.
        predictions: Iterable[Any] = map(dataclasses.replace(kind, thresholds=None).answer, values)
        if tunes:
            predictions = [
                prediction | {"gold": right} for prediction, right in zip(predictions, gold, strict=True)
            ]
            predictions = (
                map(tuned.decide, predictions) if (tuned := scorer.tune(predictions)) else predictions
            )
        return [prediction[kind.key] for prediction in predictions]

    key = [
        [
            dataset.cache_key(train),
            dataset.cache_key(split),
            fingerprints.of_bytes(np.array(folds).tobytes()),
        ],
        [repr((kind, synthetic, unit, tunes)), source_code.of_modules([__name__])],
    ]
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


def _labelled(examples: Iterable[Example]) -> list[Example]:
    return [example for example in examples if example.label is not None]


def _size(examples: Iterator[Example]) -> tuple[int, int]:
    lengths = [len(text_of(example)) for example in examples]
    return len(lengths), sum(lengths)
