"""A classifier whose labels are learnt from the training data."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from experiments.core import fingerprints, storage
from experiments.core.console import log
from experiments.core.errors import UserError, listing, suggestion
from experiments.core.escaping import Table
from experiments.datasets.examples import Split
from experiments.readers import tables, tfrecords
from experiments.readers.columns import Columns
from experiments.runs.folder import Run
from experiments.runs.stored_backbone import head_of
from experiments.tasks.classify import stated_labels, suggestions
from experiments.tasks.classify.plausibility import FEW_ROWS, doubts
from experiments.tasks.classify.reader import TableReader
from experiments.tasks.classify.settings import ClassifySettings
from experiments.tasks.extras import RunModel
from experiments.tasks.protocols import FittedTask
from experiments.tasks.text_labels import prediction_files
from experiments.tasks.text_labels.examples import Example
from experiments.tasks.text_labels.garden_records import labels_of_records
from experiments.tasks.text_labels.kinds import Kind, kind_of
from experiments.tasks.text_labels.labels import MAX_CLASSES, SCORE, Labels, label_key
from experiments.tasks.text_labels.scorer import ClassScorer
from experiments.tasks.text_labels.task import TextClassification

MAX_LONE_SHARE = 0.8  # of the rows that may have a label of their own
# Scores with such a deviation, and a mean within so many deviations of zero, are learnt as they are.
USUAL_DEVIATIONS, USUAL_DISTANCE = (0.25, 2.5), 3


class Classify(TextClassification[ClassifySettings]):
    Settings = ClassifySettings

    @property
    def reader(self) -> TableReader:
        return TableReader(self.config)

    def scorer(self, kind: Kind) -> ClassScorer:
        return ClassScorer(kind, (), per_class=True, tunes_thresholds=bool(self.settings.thresholds))

    def load(self, run: Run | None, splits: Mapping[str, Split] = {}) -> FittedTask:
        if not run:
            return self.fit(splits)
        head = head_of(run)
        names = list(head.labels or ())
        is_published = not (self.trained or "train" in splits)  # then the data may give its classes by number
        aliases = Labels.numbered(*names).aliases if is_published else {}
        if self.settings.no_class and not head.no_class:
            raise UserError(f"{run.path} was trained without task.no_class. Add it to like={run.path}.")
        descriptions = self._named_labels().descriptions if self.settings.labels and "train" in splits else {}
        labels = Labels(head.kind, names, aliases, head.mean, head.deviation, head.no_class, descriptions)
        return self.parts(labels, splits)

    def other_inputs(self) -> dict[str, str]:
        stated = self.settings.labels
        return {"labels": stated} if isinstance(stated, str) and storage.exists(stated) else {}

    def weights_fingerprint(self) -> str:
        """A list of classes decides the first head. A file of them is among the other inputs."""
        own = super().weights_fingerprint()
        return (
            fingerprints.of_value([own, self.settings.labels])
            if isinstance(self.settings.labels, tuple)
            else own
        )

    def suggest(self, fitted: FittedTask, count: int, run_model: RunModel) -> Table:
        return suggestions.table(self, fitted, count, run_model)

    def find_labels(self, splits: Mapping[str, Split]) -> Labels:
        if self.config.data.unlabelled and "train" in splits and self.settings.head_init != "fitted":
            raise UserError("Only a fitted head learns from data.unlabelled. Add recipe=quick.")
        labels = self._classes(splits)
        if not (none := self.settings.no_class or labels.no_class):
            return labels
        if "train" in splits and "eval" not in splits:
            log.warning(
                "The threshold for task.no_class is chosen on validation rows, and there are none. So only a "
                f"text that is like the rows labelled {none!r} gets that label. Add data.eval=FILE."
            )
        if (index := labels.find(none)) is not None:
            return dataclasses.replace(labels, no_class=labels.names[index])
        return dataclasses.replace(labels, names=[*labels.names, none], no_class=none)

    def _named_labels(self) -> Labels:
        return stated_labels.read(self.settings.labels or (), self.settings.kind, self.config.data)

    def _checked_against_rows(self, labels: Labels, train: Split) -> Labels:
        used = {
            label
            for label in self._spellings(train)
            if label_key(label) != label_key(self.settings.no_class or "")
        }
        if unknown := sorted(label for label in used if labels.find(label) is None):
            raise UserError(
                f"The training rows have the label {unknown[0][:60]!r}, and task.labels does not."
                f"{suggestion(unknown[0], labels.names)} Correct the rows, or add it there."
            )
        if not used and not (self.reader.learns_without_steps and labels.kind == "classes"):
            raise UserError(
                "There are no labelled rows. To start from task.labels alone, use recipe=quick and "
                "task.kind=classes. Otherwise pass data.train=FILE."
            )
        return labels

    def _classes(self, splits: Mapping[str, Split]) -> Labels:
        if self.settings.labels and "train" in splits:
            return self._checked_against_rows(self._named_labels(), splits["train"])
        if stated := self._stated_labels(splits):
            return self._scaled(stated, splits.get("train")) if stated.kind == "regression" else stated
        if train := splits.get("train"):
            return self._checked(self._learnt_labels(train), train)
        names = self.backbone.head.labels
        if not names and (bias := self.pretrained_weights().get("head/classifier/bias")) is not None:
            names = [f"LABEL_{index}" for index in range(len(bias))]  # as Transformers calls them
        if not names:
            raise UserError(f"{self.backbone.name} names no labels. Pass run=FOLDER, or train on data.train.")
        head = self.backbone.head
        return Labels(head.kind, names, Labels.numbered(*names).aliases, no_class=head.no_class)

    def _learnt_labels(self, train: Split) -> Labels:
        """Columns and positions are labels even if no training row has them."""
        kind, path = self.settings.kind, train.files[0]
        if not isinstance(self.settings.label, str):
            return Labels(kind, self.settings.label)
        if tables.is_table(path) and (size := self.reader.vector_size(path, train)):
            return Labels(kind, [str(position) for position in range(size)])
        return Labels.learnt(kind, self._spellings(train))

    def _scaled(self, labels: Labels, train: Split | None) -> Labels:
        """A head starts near zero and moves slowly, so it cannot reach scores of just any size."""
        if not train:
            head = self.backbone.head
            return dataclasses.replace(labels, mean=head.mean, deviation=head.deviation)
        mean, deviation = self.dataset.summarised(train, _mean_and_deviation)
        if (
            USUAL_DEVIATIONS[0] <= deviation <= USUAL_DEVIATIONS[1]
            and abs(mean) <= USUAL_DISTANCE * deviation
        ):
            return labels
        log.info(
            "Scores have the mean %.4g and the deviation %.4g. The model standardises them.", mean, deviation
        )
        return dataclasses.replace(labels, mean=mean, deviation=deviation or 1.0)

    def _stated_labels(self, splits: Mapping[str, Split]) -> Labels | None:
        """Those that need no look at the examples."""
        if self.trained:
            head = self.backbone.head
            return Labels(head.kind, list(head.labels or ()), no_class=head.no_class)
        first = next(iter(splits.values()), None)
        if first and tfrecords.is_tfrecord(first.files[0]):
            return labels_of_records(first.files[0])
        return SCORE if self.settings.kind == "regression" else None

    def labels_for_scoring(self, path: str, gold: Split) -> Labels:
        """Without a model, the labels are all that occur in either file."""
        if stated := self._stated_labels({gold.name: gold}):
            return stated
        predicted = []
        for where, cells, _ in prediction_files.rows_of(
            path, Columns({"value": ["label", "labels", "prediction"]}), self.config.data
        ):
            label = kind_of(Labels(self.settings.kind, ())).parsed(cells["value"], where)
            predicted += label if isinstance(label, list) else [str(label)]
        unescaped = [re.sub(r"^'(?=[=+@-])", "", label) for label in predicted if label]
        return Labels.learnt(self.settings.kind, [*self._spellings(gold), *unescaped])

    def _spellings(self, split: Split) -> list[str]:
        """Every label of every example."""
        strata = self.dataset.survey(split)["labels"]
        if self.settings.kind == "multilabel":
            return [label for each in strata for label in json.loads(each)]
        return strata

    def _checked(self, labels: Labels, train: Split) -> Labels:
        names = labels.names
        where = f"{train.files[0]}: the column {self.settings.label!r}"
        examples = len(self.dataset.survey(train)["labels"])
        advice = "Is task.label the right column? If it holds scores, add task.kind=regression."
        if not names:
            raise UserError(f"{train.files[0]}: no row has both a text and a label.")
        if len(names) == 1 and labels.kind == "classes":
            raise UserError(f"{where} has only one class, {listing(names)}. Training needs at least two.")
        if len(names) > MAX_CLASSES:
            raise UserError(
                f"{where} has {len(names):,} classes, more than the limit of {MAX_CLASSES:,}. {advice}"
            )
        if len(names) == examples and labels.kind == "classes":
            raise UserError(f"{where} has as many classes as rows ({examples:,}). {advice}")
        lone = sum(count == 1 for count in Counter(map(labels.find, self._spellings(train))).values())
        if examples >= FEW_ROWS and lone > MAX_LONE_SHARE * examples:
            raise UserError(
                f"{where} looks like ids: {lone:,} of its {examples:,} rows have a label "
                f"that no other has. {advice}"
            )
        strata = self.dataset.survey(train)["labels"]
        for doubt in doubts(labels, list(map(json.loads, strata)) if labels.kind == "multilabel" else []):
            log.warning("%s", doubt)
        return labels

    def find_class_weights(self, labels: Labels, splits: Mapping[str, Split]) -> Sequence[float] | None:
        chosen, train = self.settings.class_weights, splits.get("train")
        if not (chosen and train):
            return None
        if isinstance(chosen, dict):
            given = {labels.index(name, "task.class_weights"): weight for name, weight in chosen.items()}
            return [given.get(index, 1.0) for index in range(len(labels.names))]
        counts = Counter(map(labels.find, self._spellings(train)))
        sizes = [max(1, counts[index]) for index in range(len(labels.names))]
        examples = len(self.dataset.survey(train)["labels"])
        if labels.kind == "multilabel":
            return [max(1, examples - size) / size for size in sizes]
        return [examples / (len(sizes) * size) for size in sizes]


def _mean_and_deviation(examples: Iterator[Example]) -> tuple[float, float]:
    scores = np.array(
        [kind_of(SCORE).gold(each.label or 0.0, each.where) for each in examples] or [0.0], float
    )
    return float(scores.mean()), float(scores.std())


TASK = Classify
