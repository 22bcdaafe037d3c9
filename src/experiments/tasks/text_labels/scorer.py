"""A classifier's predictions, their scores and their files."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from experiments.core.errors import UserError, listing, suggestion
from experiments.core.escaping import Table
from experiments.core.json_values import JsonObject
from experiments.core.metrics import Metric
from experiments.core.pictures import ConfusionMatrix, Picture, PrecisionRecall
from experiments.tasks.extras import NO_CONFIDENCE, Remarks, Tuned
from experiments.tasks.file_formats import FileFormat, json_lines
from experiments.tasks.protocols import Outputs, Scorer, Scores
from experiments.tasks.text_labels import metrics, prediction_files
from experiments.tasks.text_labels.examples import ClassPrediction
from experiments.tasks.text_labels.kinds import Kind

MAX_CURVES, MAX_PICTURED_CLASSES = 30, 200
ENOUGH_TO_MISS = 3  # examples of a class, below which never predicting it may be chance


class ClassScorer(Scorer[ClassPrediction]):
    def __init__(
        self,
        kind: Kind,
        chosen: Sequence[str | Metric[ClassPrediction]] = (),
        per_class: bool = False,
        tunes_thresholds: bool = False,
    ) -> None:
        self.kind = kind
        self.labels = kind.labels
        self.tunes_thresholds = tunes_thresholds or bool(kind.labels.no_class)
        self._per_class = per_class and bool(kind.classes)
        usual = list(kind.known_metrics)[:3]
        self.metrics = [self.metric(each) if isinstance(each, str) else each for each in chosen or usual]
        # A user's own metric may need probabilities, which a baseline lacks.
        self.plain_metrics = [self.metric(each) for each in chosen if isinstance(each, str)] or [
            self.metric(name) for name in usual
        ]

    @property
    def shown_metrics(self) -> list[str]:
        refusals = ["in_class_accuracy", "no_class_recall", "no_class_auroc"] if self.labels.no_class else []
        return [*super().shown_metrics, *refusals]

    def metric(self, name: str) -> Metric[ClassPrediction]:
        known = self.kind.known_metrics
        if name not in known:
            raise UserError(
                f"The task's metric {name!r} is not known.{suggestion(name, known)} "
                f"For {self.labels.kind} there are {', '.join(known)}, or give a `Metric` of your own."
            )
        statistics, lower_is_better = known[name]
        return Metric.resampled(
            name, lambda each: statistics(*self.kind.gold_and_predicted(each)), lower_is_better
        )

    def other_metric(self, name: str) -> Metric[ClassPrediction] | None:
        return self.metric(name) if name in self.kind.known_metrics else None

    def decode(self, metadata: JsonObject, outputs: Sequence[Outputs]) -> ClassPrediction:
        return cast(
            ClassPrediction, {"id": metadata["id"], **self.kind.answer(outputs[0]["values"]), **metadata}
        )

    def tune(self, predictions: Sequence[ClassPrediction]) -> Tuned | None:
        if not (self.tunes_thresholds and (kind := self.kind.tuned(predictions))):
            return None
        scorer = copy.copy(self)
        scorer.kind = kind

        def decide(prediction: ClassPrediction) -> ClassPrediction:
            return prediction | kind.answer(np.array(list(prediction["probabilities"].values())))

        return Tuned(scorer, decide, {"thresholds": kind.thresholds})

    def per_class(self, predictions: Sequence[ClassPrediction]) -> dict[str, dict[str, float]]:
        return metrics.per_class(*self.kind.gold_and_predicted(predictions), self.labels)

    def score(self, predictions: Sequence[ClassPrediction]) -> Scores:
        per_class = {"per_class": self.per_class(predictions)} if self._per_class else {}
        return super().score(predictions) | self.kind.details(predictions) | per_class

    def file_formats(
        self, split: str, scores: Scores, with_gold: bool
    ) -> dict[str, FileFormat[ClassPrediction]]:
        return {
            f"{split}.csv": prediction_files.table(self.kind, with_gold),
            f"{split}.jsonl": json_lines(),
        }

    def illustrations(
        self, predictions: Sequence[ClassPrediction], is_final: bool
    ) -> Mapping[str, Table | Picture]:
        pictures = self._pictures(predictions) if is_final else {}
        if not self.kind.is_exclusive:
            return pictures
        return {"confusion_matrix": metrics.confusion_matrix(predictions, self.labels), **pictures}

    def _pictures(self, predictions: Sequence[ClassPrediction]) -> Mapping[str, Picture]:
        if not (names := self.kind.classes):
            return {}
        probabilities = np.array([list(each["probabilities"].values()) for each in predictions])
        gold, predicted = self.kind.gold_and_predicted(predictions)
        is_gold = gold if gold.ndim == 2 else gold[:, None] == np.arange(len(names))
        pictures: dict[str, Picture] = {
            "precision_recall": PrecisionRecall(is_gold.ravel(), probabilities.ravel())
        }
        for index in np.argsort(-is_gold.sum(axis=0), kind="stable")[:MAX_CURVES].tolist():
            tag = re.sub(r"[^\w-]+", "_", f"{index}_{names[index]}")
            pictures[f"precision_recall/{tag}"] = PrecisionRecall(is_gold[:, index], probabilities[:, index])
        if gold.ndim == 1 and len(names) <= MAX_PICTURED_CLASSES:
            counts = np.bincount(gold * len(names) + predicted, minlength=len(names) ** 2)
            pictures["confusion_picture"] = ConfusionMatrix(names, counts.reshape(len(names), -1))
        return pictures

    def confidence(self, prediction: ClassPrediction) -> float | None:
        return self.kind.confidence(prediction)

    def abstaining(self, prediction: ClassPrediction, least: float) -> ClassPrediction:
        if (confidence := self.confidence(prediction)) is None:
            raise UserError(NO_CONFIDENCE)
        withheld = cast(ClassPrediction, {self.kind.key: None})
        return prediction | withheld if confidence < least else prediction

    def remarks(self, predictions: Sequence[ClassPrediction]) -> Remarks:
        return Remarks(self._warnings(predictions), self._scope(predictions), self._caveats(predictions))

    def _scope(self, predictions: Sequence[ClassPrediction]) -> str:
        if not (self.kind.classes and any(metric.name == "macro_f1" for metric in self.metrics)):
            return ""
        present, predicted = (
            {name for each in predictions for name in self.kind.names_in(each.get(key))}
            for key in ("gold", self.kind.key)
        )
        if len(present) == len(self.kind.classes):
            return ""
        text = (
            f"macro_f1 is over the {len(present):,} of {len(self.kind.classes):,} classes that these rows "
            "have"
        )
        return (
            f"{text}, and {listing(sorted(predicted - present), 3)}, only predicted"
            if predicted - present
            else text
        )

    def _caveats(self, predictions: Sequence[ClassPrediction]) -> dict[str, str]:
        if not any(each.get("was_suggested") for each in predictions):
            return {}
        return {
            "rows picked by mode=suggest": "Some of these rows were picked by mode=suggest for being hard, "
            "so they are no fair sample. For a fair score, label rows at random, and pass them as data.eval."
        }

    def _warnings(self, predictions: Sequence[ClassPrediction]) -> dict[str, str]:
        if not self.kind.classes:
            return {}
        if (none := self.labels.no_class) and not any(each["gold"] == none for each in predictions):
            return {
                "warning_no_class": f"None of these rows has the label {none!r}, so nothing shows how well "
                "such texts are caught. Without any in the validation set, the threshold refuses its least "
                f"sure {metrics.USUAL_REFUSALS:.0%}."
            }
        chosen = {name for each in predictions for name in self.kind.names_in(each.get(self.kind.key))}
        if self.kind.is_exclusive and len(predictions) > 1 and len(chosen) == 1:
            return {
                "warning": f"The model predicts only one class, {chosen.pop()!r}, for every example. "
                "Train for longer, or try another optimizer.lr."
            }
        figures = self.per_class(predictions)
        missed = [
            name for name, own in figures.items() if own["examples"] >= ENOUGH_TO_MISS and name not in chosen
        ]
        could_tune = not (self.kind.is_exclusive or self.tunes_thresholds)
        remedy = "task.thresholds=tuned" if could_tune else "task.class_weights=balanced"
        message = (
            f"The model never predicts {len(missed)} of the {len(figures)} classes: {listing(missed, 5)}. "
            f"Try {remedy}, or give them more rows."
        )
        return {"warning_never_predicted": message} if missed else {}
