"""Puts a classifier together from a reader and its labels."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from experiments.config.names import locate
from experiments.config.schema import EncoderConfig, TaskSettings
from experiments.core import fingerprints, source_code
from experiments.core.console import log
from experiments.core.errors import UserError, listing
from experiments.core.json_values import Json
from experiments.core.metrics import Metric
from experiments.datasets.examples import Split
from experiments.models import sentences
from experiments.models.backbone import Backbone, TrainedHead
from experiments.models.sentences import Sentences
from experiments.runs.folder import Run
from experiments.tasks.encoder_task import EncoderTask
from experiments.tasks.findings import Findings
from experiments.tasks.protocols import FittedTask, Model, ModelBuilder, Scorer, Scores
from experiments.tasks.text_labels import prediction_files
from experiments.tasks.text_labels.baselines import ClassBaselines
from experiments.tasks.text_labels.examples import ClassPrediction, Example
from experiments.tasks.text_labels.featurizer import TextFeaturizer
from experiments.tasks.text_labels.fitted_head import ENCODING, MeanHeadStart
from experiments.tasks.text_labels.kinds import Kind, kind_of
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.reader import TextReader
from experiments.tasks.text_labels.review import review
from experiments.tasks.text_labels.scorer import ClassScorer
from experiments.tasks.text_labels.settings import C, ClassificationSettings
from experiments.tasks.text_labels.vector_store import VectorStore

if TYPE_CHECKING:
    from experiments.models.parameters import Parameters


class TextClassification(EncoderTask[C]):
    Settings: ClassVar[type[TaskSettings]] = ClassificationSettings
    metrics: Sequence[str | Metric[ClassPrediction]] = ()  # the first picks the best weights

    @property
    @abstractmethod
    def reader(self) -> TextReader[C]: ...

    def open_source(self, model: EncoderConfig) -> Backbone:
        backbone = super().open_source(model)
        run = Run(self.config.run) if self.config.run else None
        # A run that began before such settings were followed goes on without them.
        is_older = (
            run
            and run.exists()
            and "sentences" not in run.json_asset("backbone.json")["architecture"].get("options", {})
        )
        if self.settings.head != "mean" or is_older:
            return backbone
        return sentences.followed(backbone, model, max(self.settings.max_length, self.settings.eval_length))

    def _with_own_length(self, own: Sentences) -> C:
        settings = self.settings
        if not (own.max_length and cast(EncoderConfig, self.config.model).own_length):
            return settings
        log.info(
            f"{self.backbone.name} reads at most {own.max_length} tokens, as its authors set. "
            f"task.max_length={settings.max_length} overrides that."
        )
        return dataclasses.replace(
            settings,
            max_length=min(settings.max_length, own.max_length),
            eval_max_length=min(settings.eval_length, own.max_length),
        )

    def find_labels(self, splits: Mapping[str, Split]) -> Labels:
        if not self.reader.labels:
            raise UserError(f"{self.settings._target_} must say what its `labels` are.")
        return self.reader.labels

    def labels_for_scoring(self, path: str, gold: Split) -> Labels:
        return self.find_labels({gold.name: gold})

    def find_class_weights(self, labels: Labels, splits: Mapping[str, Split]) -> Sequence[float] | None:
        return None

    def scorer(self, kind: Kind) -> ClassScorer:
        chosen = self.metrics or (("accuracy", "macro_f1") if kind.is_exclusive else ())
        return ClassScorer(kind, chosen, tunes_thresholds=bool(self.settings.thresholds))

    def fit(self, splits: Mapping[str, Split]) -> FittedTask:
        return self.parts(self.find_labels(splits), splits)

    def parts(self, labels: Labels, splits: Mapping[str, Split]) -> FittedTask:
        architecture = self.backbone.architecture
        own = Sentences.of(architecture) if self.settings.head == "mean" else Sentences()
        settings = self._with_own_length(own)
        reader = cast(Any, self.reader)
        kind = kind_of(labels, self._thresholds(labels, splits))
        if not kind.classes and (settings.loss != "cross_entropy" or settings.label_smoothing):
            raise UserError(
                "task.loss and task.label_smoothing are for classes. Scores have the squared error."
            )
        head = TrainedHead(
            labels.kind,
            labels.names,
            labels.mean,
            labels.deviation,
            kind.thresholds,
            no_class=labels.no_class,
        )
        class_weights = self.find_class_weights(labels, splits)
        scorer = self.scorer(kind)

        def build(parameters: "Parameters") -> Model:
            from experiments.models.losses import for_training
            from experiments.tasks.text_labels.model import Classifier

            encoder = self.build_encoder(parameters)
            head_class = locate(settings.head, "task.head")
            built_head = head_class(parameters, encoder.architecture, len(labels.names))
            return Classifier(encoder, built_head, kind, class_weights, for_training(settings))

        serving = self.serving(
            "SequenceClassification" if settings.head == "cls" else f"the {settings.head} head",
            labels=head,
            text_inputs=("text", "text_pair") if reader.takes_pairs else ("text",),
            joined_columns=reader.columns[0].parts,
            keep=settings.keep,
            from_logits=kind.from_logits,
            pipeline="text-classification",
            prompt=own.prompt,
        )
        serving = dataclasses.replace(serving, max_length=settings.eval_length)
        featurizer = TextFeaturizer(self.backbone, settings, kind, reader.takes_pairs, own.prompt)
        start = None
        if settings.head == "mean" and "train" in splits and not self.trained:
            width = own.size(architecture)
            start = MeanHeadStart(
                self.dataset,
                featurizer,
                scorer,
                splits,
                class_weights,
                self._untouched_encoder(),
                width,
                lambda: self.vector_store(featurizer),
            )
        model = ModelBuilder(
            self.backbone.name, lambda: self._initial_weights(labels), build, self.backbone.assets(head)
        )
        baselines = ClassBaselines(self.dataset, scorer, splits, featurizer.added_examples(), class_weights)
        return FittedTask(featurizer, model, scorer, serving, start, baselines)

    def _thresholds(self, labels: Labels, splits: Mapping[str, Split]) -> Sequence[float] | None:
        """Those that came with the weights hold for as long as the weights do not change."""
        stays = self.trained or "train" not in splits or not self.config.trainer.trains
        is_same = list(self.backbone.head.labels or ()) == list(labels.names)
        return self.backbone.head.thresholds if stays and is_same else None

    def vector_store(self, featurizer: TextFeaturizer) -> VectorStore:
        """For the encoder as it is now. A run that has not changed it shares the store of its source."""
        weights = self.pretrained_weights()
        encoder = {name: each for name, each in weights.items() if not name.startswith(("head/", "pooler/"))}
        is_random = not self.trained and (self.config.tuning.method == "adapter" or not self.backbone.files)
        key = [
            [
                fingerprints.of_bytes(np.ascontiguousarray(encoder[name]).tobytes())
                for name in sorted(encoder)
            ],
            vars(self.backbone.architecture),
            self._untouched_encoder() if is_random else None,
            featurizer.token_fingerprint,
            self.config.trainer.precision,
            source_code.of_modules([__name__, *ENCODING]),
        ]
        size = Sentences.of(self.backbone.architecture).size(self.backbone.architecture)
        return VectorStore(self.config, fingerprints.of_value(key), featurizer, size)

    def _untouched_encoder(self) -> Json:
        """The seed matters only where some of its weights start at random."""
        is_random = self.config.tuning.method == "adapter" or not self.backbone.files
        return [
            self.weights_fingerprint(),
            [self.config.seed, vars(self.config.tuning)] if is_random else None,
        ]

    def _initial_weights(self, labels: Labels) -> Mapping[str, np.ndarray]:
        """A trained head stays if it predicts these labels, in whatever order."""
        weights = self.pretrained_weights()
        last = "head/classifier" if self.settings.head == "cls" else f"head/{self.settings.head}/classifier"
        if self.trained or f"{last}/bias" not in weights:
            return weights
        order = _order_of_outputs(self.backbone.head, len(weights[f"{last}/bias"]), labels)
        if order is None:
            log.info("The trained head in %s predicts other labels, and is replaced.", self.backbone.name)
            return {name: value for name, value in weights.items() if not name.startswith("head/")}
        if labels.kind == "regression":
            ours = TrainedHead(labels.kind, labels.names, labels.mean, labels.deviation)
            return self.backbone.head.converted(weights, last, ours)
        return weights | {name: weights[name][..., order] for name in (f"{last}/kernel", f"{last}/bias")}

    def review(self, scorer: Scorer[Any], examples: Sequence[Any], predictions: Sequence[Any]) -> Findings:
        return review(cast(ClassScorer, scorer), examples, predictions)

    def against_gold(
        self, scorer: ClassScorer, examples: Sequence[Example], answers: Sequence[ClassPrediction]
    ) -> tuple[ClassScorer, list[ClassPrediction]]:
        """The model is wrong wherever the gold is a label that it lacks."""
        kind = scorer.kind
        spellings = [name for row in examples if row.label is not None for name in kind.names_in(row.label)]
        new = Labels.learnt("", [name for name in spellings if kind.labels.find(name) is None]).names
        wider = self.scorer(kind_of(dataclasses.replace(kind.labels, names=[*kind.labels.names, *new])))
        predictions = [answer.copy() for answer in answers]
        for example, prediction in zip(examples, predictions, strict=True):
            if example.label is not None:
                prediction["gold"] = wider.kind.gold(example.label, example.where)
            if new:
                prediction["probabilities"] = prediction["probabilities"] | dict.fromkeys(new, 0.0)
        return wider, predictions

    def score_file(self, path: str, gold: Split) -> Scores:
        kind = kind_of(self.labels_for_scoring(path, gold))
        examples = list(self.dataset.examples(gold))
        predicted = prediction_files.read(path, kind, self.config.data, [each.id for each in examples])
        paired: list[ClassPrediction] = [
            prediction | {"gold": kind.gold(example.label, example.where)}
            for prediction, example in zip(predicted, examples, strict=True)
            if example.label is not None
        ]
        if not paired:
            raise UserError(f"{gold.files[0]} has no labels to score against.")
        return {"examples": len(paired), **self.scorer(kind).score(paired)}


def _order_of_outputs(head: TrainedHead, outputs: int, labels: Labels) -> list[int] | None:
    """Which of a trained head's outputs stands for each label. None if it predicts something else."""
    if outputs != len(labels.names) or (head.kind == "multilabel") != (labels.kind == "multilabel"):
        return None
    if outputs == 1:
        return [0]
    if head.labels is None:
        log.warning("The trained head does not name its labels. Taking them to be %s.", listing(labels.names))
        return list(range(outputs))
    ours = [labels.find(name) for name in head.labels]
    return [ours.index(index) for index in range(outputs)] if set(ours) == set(range(outputs)) else None


class ClassificationTask(TextClassification[C], TextReader[C]):
    """A task that is its own reader: a subclass sets `labels`, and says how to `read` its files."""

    @property
    def reader(self) -> TextReader[C]:
        return self
