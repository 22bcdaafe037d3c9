"""What a classifier gets wrong: for classes, for several labels, and for scores."""

import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np

from experiments.core.errors import listing
from experiments.core.json_values import JsonObject
from experiments.tasks import confidence, findings
from experiments.tasks.findings import MAX_CASES, Case, Chart, Findings, Mistake, Section
from experiments.tasks.text_labels.examples import ClassPrediction, Example, TextExample
from experiments.tasks.text_labels.scorer import ClassScorer

MAX_PAIRS, PAIR_EXAMPLES, MAX_SUSPECTS, MAX_POINTS = 15, 5, 30, 3000


def review(
    scorer: ClassScorer, examples: Sequence[Example | None], predictions: Sequence[ClassPrediction]
) -> Findings:
    texts = [
        " ⏎ ".join(filter(None, (each.text, each.pair))) if isinstance(each, TextExample) else ""
        for each in examples
    ]
    # A number of ours beside the file's own line would only mislead.
    places = [
        place | ({} if getattr(example, "is_numbered", False) else {"id": each["id"]})
        for place, example, each in zip(findings.places_of(examples), examples, predictions, strict=True)
    ]
    if not scorer.kind.classes:
        return _of_scores(scorer, texts, predictions, places)
    doubts = [_gold_probability(each) for each in predictions]
    is_right = [each["gold"] == _answer(each) for each in predictions]
    wrong = sorted((index for index, right in enumerate(is_right) if not right), key=doubts.__getitem__)
    sure = [scorer.confidence(each) or 0.0 for each in predictions]

    def case(index: int) -> Case:
        each = predictions[index]
        gold, answer = (
            ", ".join(value) or "(none)" if isinstance(value, list) else value
            for value in (each["gold"], _answer(each))
        )
        found = findings.of_text(
            texts[index], gold=gold, predicted=answer, confidence=sure[index], **places[index]
        )
        groups = {
            "gold class": scorer.kind.names_in(each["gold"]),
            "confused pair": [" → ".join(pair) for pair in _confusions(each)],
        }
        return dataclasses.replace(found, groups=groups)

    pairs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in wrong:
        for pair in _confusions(predictions[index]):
            pairs[pair].append(index)
    commonest = sorted(pairs.items(), key=lambda each: -len(each[1]))[:MAX_PAIRS]
    by_class, trust = scorer.per_class(predictions), confidence.review(sure, is_right)
    weakest = sorted(by_class, key=lambda name: (not by_class[name]["examples"], by_class[name]["f1"]))
    accuracy = scorer.metric("accuracy" if scorer.kind.is_exclusive else "micro_f1")
    sections = [
        trust.sections[0],
        Section(
            "Most confused",
            "Each line is a gold label and what the model took it for. Open one to see examples."
            if pairs
            else "No label is taken for another.",
            folded=[
                Section(f"{gold} → {answer} ({len(own):,})", cases=list(map(case, own[:PAIR_EXAMPLES])))
                for (gold, answer), own in commonest
            ],
        ),
        _by_class(scorer, by_class, weakest),
        Section(
            "Labels that may be wrong",
            "The model gives these rows' gold labels the least probability. Check them first.",
            cases=list(map(case, wrong[:MAX_SUSPECTS])),
        ),
        Section(
            "Wrong rows",
            f"{len(wrong):,} of {len(predictions):,} rows are wrong.{findings.shown_of(len(wrong))}",
            cases=list(map(case, wrong[:MAX_CASES])),
        ),
        findings.by_length(texts, predictions, accuracy),
        trust.sections[1],
    ]
    advice = []
    if wrong:
        advice.append(
            "Check the labels that may be wrong, "
            f"and add rows for the weakest classes: {listing(weakest[:3])}."
        )
    if commonest and len(commonest[0][1]) > 2:
        (gold, answer), own = commonest[0]
        advice.append(
            f"{gold!r} is taken for {answer!r} {len(own):,} times. See whether people can tell the two apart."
        )
    mistakes = [
        Mistake(
            index,
            predictions[index]["id"],
            texts[index],
            _cell(predictions[index]["gold"]),
            _cell(_answer(predictions[index])),
            sure[index],
        )
        for index in wrong
    ]
    confused = [
        {"gold": gold, "predicted": answer, "examples": len(own)} for (gold, answer), own in commonest
    ]
    return Findings(sections, mistakes, advice, trust.figures | {"confused": confused})


def _answer(prediction: ClassPrediction) -> str | list[str]:
    return prediction["label"] if "label" in prediction else prediction["labels"]


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def _gold_probability(prediction: ClassPrediction) -> float:
    """With several labels, that of the least likely of the gold's decisions."""
    gold, probabilities = prediction["gold"], prediction["probabilities"]
    if isinstance(gold, list):
        return min(own if name in gold else 1 - own for name, own in probabilities.items())
    return probabilities[str(gold)]


def _confusions(prediction: ClassPrediction) -> list[tuple[str, str]]:
    """With several labels, each that was missed goes with each that was given in its place."""
    gold, answer = (
        {*each} if isinstance(each, list) else {str(each)}
        for each in (prediction["gold"], _answer(prediction))
    )
    return [(missed, spurious) for missed in sorted(gold - answer) for spurious in sorted(answer - gold)]


def _by_class(scorer: ClassScorer, figures: dict[str, dict[str, float]], order: Sequence[str]) -> Section:
    thresholds = dict(zip(scorer.labels.names, scorer.kind.thresholds or itertools.repeat(0.5), strict=False))
    has_thresholds, keys = not scorer.kind.is_exclusive, ("f1", "precision", "recall", "examples")
    rows = [
        (name, *(figures[name][key] for key in keys), *([thresholds[name]] if has_thresholds else []))
        for name in order[:MAX_CASES]
    ]
    header = ("label" if has_thresholds else "class", *keys, *(["threshold"] if has_thresholds else []))
    return Section(f"By {header[0]}", "The weakest come first.", table=[header, *rows])


def _of_scores(
    scorer: ClassScorer,
    texts: Sequence[str],
    predictions: Sequence[ClassPrediction],
    places: Sequence[JsonObject],
) -> Findings:
    gold, predicted = np.array([(cast(float, each["gold"]), each["score"]) for each in predictions]).T
    errors, step = predicted - gold, 1 + len(gold) // MAX_POINTS
    order = np.argsort(-np.abs(errors), kind="stable").tolist()
    ranges: list[Sequence[object]] = [("gold", "examples", "mean error", "mean absolute error")]
    for own in np.array_split(np.argsort(gold, kind="stable"), min(5, len(gold))):
        ranges.append(
            (
                f"{gold[own].min():.4g} to {gold[own].max():.4g}",
                len(own),
                errors[own].mean(),
                np.abs(errors[own]).mean(),
            )
        )
    typical, large = np.quantile(np.abs(errors), [0.5, 0.9])
    points = {"examples": (gold[::step].tolist(), predicted[::step].tolist())}
    sections = [
        Section(
            "Predicted against gold",
            f"Half of the predictions are within {typical:.3g} of the gold, "
            f"and nine in ten within {large:.3g}.",
            charts=[Chart("gold", "predicted", points, is_scatter=True, has_diagonal=True)],
        ),
        Section(
            "By gold score", "A positive mean error means that the model predicts too much.", table=ranges
        ),
        Section(
            "Largest errors",
            f"The gold of these rows is the likeliest to be wrong.{findings.shown_of(len(order))}",
            cases=[
                findings.of_text(texts[index], gold=gold[index], predicted=predicted[index], **places[index])
                for index in order[:MAX_CASES]
            ],
        ),
        findings.by_length(texts, predictions, scorer.metric("mse")),
    ]
    mistakes = [
        Mistake(index, predictions[index]["id"], texts[index], gold[index], predicted[index], None)
        for index in order
    ]
    advice = ["Check the gold of the rows with the largest errors."]
    return Findings(sections, mistakes, advice, {"mean_absolute_error": float(np.abs(errors).mean())})
