"""What a model must beat to be worth its cost: a constant answer, and TF-IDF under a linear model.

Both are scored on the model's rows. TF-IDF also learns from the model's rows, with its class weights, and
gets its thresholds tuned if the model does.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from experiments.core import fingerprints, source_code
from experiments.core.metrics import Metric, describe_scores
from experiments.datasets.dataset import Dataset
from experiments.datasets.examples import Split
from experiments.runs.result import HEAD_ESTIMATE
from experiments.tasks.protocols import Baselines, Scores
from experiments.tasks.text_labels import fitted_head, tfidf
from experiments.tasks.text_labels.examples import ClassPrediction, Example, Gold, text_of
from experiments.tasks.text_labels.kinds import Weights
from experiments.tasks.text_labels.reader import TextReader
from experiments.tasks.text_labels.scorer import ClassScorer

Trial = tuple[Sequence[Example], Sequence[Example]]  # the rows to learn from, and those to answer


@dataclass(frozen=True)
class ClassBaselines:
    dataset: Dataset[Example]
    scorer: ClassScorer
    splits: Mapping[str, Split]
    added: Sequence[Example]  # to the training rows
    class_weights: Weights

    @property
    def reader(self) -> TextReader[Any]:
        return cast(TextReader[Any], self.dataset.reader)

    def __call__(self, name: str, scores: Scores, metric: Metric[Any]) -> Baselines:
        gold = [self._gold(each) for _, asked in self._trials(name, with_training=False) for each in asked]
        constants = [self._scored([answer] * len(gold), gold) for answer in self.scorer.kind.constants(gold)]
        best = {
            each.name: max((own[each.name] for own in constants), key=each.gain)
            for each in self.scorer.plain_metrics
        }
        found = {"majority": {"examples": len(gold), **best}}
        remarks = {
            "baseline": f"{describe_scores(best, self.scorer.shown_metrics)} (the best constant answer)"
        }
        if "train" not in self.splits or not self.dataset.count(self.splits["train"]):
            return Baselines(found, remarks)
        is_estimate = name == HEAD_ESTIMATE
        train = fitted_head.fitted_on(self.splits["train"]) if is_estimate else self.splits["train"]
        rows, characters = self.dataset.summarised(train, _size)
        labels = self.scorer.labels
        unit = tfidf.affordable_unit(
            rows, characters, len(labels.names), fitted_head.FOLDS if is_estimate else 1
        )
        if not unit:
            remarks["tfidf"] = (
                f"skipped, since {characters:,} characters with {len(labels.names):,} labels "
                f"are past its limit of about {tfidf.MAX_SECONDS} seconds"
            )
            return Baselines(found, remarks)
        key = [
            ["tfidf", name, unit, dataclasses.asdict(labels), self.class_weights, len(self.added)],
            [self.dataset.cache_key(each) for each in (train, self.splits.get(name, train))],
            [
                self.reader.config.data.by_row,
                self.scorer.tunes_thresholds,
                source_code.of_modules([__name__]),
            ],
        ]
        answers = fingerprints.remembered(
            self.reader.config.cache, key, lambda: self._tfidf(name, unit, gold)
        )
        found["tfidf"] = self._scored(answers, gold) | {"training_rows": rows}
        shown = describe_scores(found["tfidf"], self.scorer.shown_metrics)
        remarks["tfidf"] = f"{shown} (word counts under a linear model)"
        return Baselines(found, remarks | self._warning(scores, found["tfidf"], metric))

    def _trials(self, name: str, with_training: bool) -> Iterator[Trial]:
        if name != HEAD_ESTIMATE:
            yield (
                self._examples(self.splits["train"]) if with_training else [],
                self._examples(self.splits[name]),
            )
            return
        split = fitted_head.fitted_on(self.splits["train"])
        examples = self._examples(split)
        for fold in self.dataset.folds_within(split, fitted_head.FOLDS):
            kept, held_out = ([examples[row] for row in np.flatnonzero(side)] for side in fold)
            yield kept, held_out

    def _examples(self, split: Split) -> list[Example]:
        return [each for each in self.dataset.examples(split) if each.label is not None]

    def _gold(self, example: Example) -> Gold:
        return self.scorer.kind.gold(cast(Gold, example.label), example.where)

    def _tfidf(self, name: str, unit: str, gold: Sequence[Gold]) -> list[Any]:
        kind = self.scorer.kind
        predictions: list[Any] = []
        for known, asked in self._trials(name, with_training=True):
            known = [*known, *self.added]
            targets = np.array([kind.targets(self._gold(each)) for each in known], np.float32)
            values = tfidf.values(kind, _texts(known), targets, self.class_weights, _texts(asked), unit)
            # Only thresholds need the probabilities, which take much memory where there are many classes.
            plain = dataclasses.replace(kind, thresholds=None)
            answers = map(plain.answer, values)
            has_thresholds = kind.labels.no_class or not kind.is_exclusive
            predictions += answers if has_thresholds else ({kind.key: each.get(kind.key)} for each in answers)
        predictions = [each | {"gold": own} for each, own in zip(predictions, gold, strict=True)]
        if name == "eval" and (tuned := self.scorer.tune(predictions)):
            predictions = list(map(tuned.decide, predictions))
        return [each[kind.key] for each in predictions]

    def _scored(self, answers: Sequence[Gold], gold: Sequence[Gold]) -> Scores:
        key = self.scorer.kind.key
        predictions = [
            cast(ClassPrediction, {key: own, "gold": right}) for own, right in zip(answers, gold, strict=True)
        ]
        scores = {each.name: each.score(predictions) for each in self.scorer.plain_metrics if each.score}
        return {"examples": len(gold), **scores}

    def _warning(self, scores: Scores, rival: Scores, metric: Metric[Any]) -> dict[str, str]:
        judge = metric if metric.name in rival else self.scorer.metrics[0]
        if judge.name not in rival or judge.gain(scores[judge.name]) >= judge.gain(rival[judge.name]):
            return {}
        advice = "recipe=quick, or more trainer.epochs"
        if self.reader.learns_without_steps:
            advice = "model=mpnet, or model=minilm_multilingual for other languages"
        text = f"The model's {judge.name} is below that of TF-IDF, which needs no Transformer. Try {advice}."
        return {"warning_below_baseline": text}


def _texts(examples: Sequence[Example]) -> list[str]:
    return [text_of(each).replace("\0", " ") for each in examples]


def _size(examples: Iterator[Example]) -> tuple[int, int]:
    lengths = [len(text_of(each)) for each in examples]
    return len(lengths), sum(lengths)
