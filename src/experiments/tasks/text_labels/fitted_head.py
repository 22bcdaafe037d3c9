"""The stage before training with `task.head=mean`: cached sentence vectors, and the head fitted on them."""

import base64
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from experiments.core import fingerprints, source_code, storage
from experiments.core.console import log
from experiments.core.errors import UserError, listing
from experiments.core.json_values import Json, JsonObject
from experiments.datasets.dataset import Dataset
from experiments.datasets.examples import Split
from experiments.datasets.splitter import Division
from experiments.features import cache, preparation
from experiments.features.features import Features
from experiments.features.layout import Field
from experiments.runs import training_rows
from experiments.tasks.protocols import Estimate, Forward, Start
from experiments.tasks.text_labels import pool
from experiments.tasks.text_labels.examples import Example, text_of
from experiments.tasks.text_labels.featurizer import TextFeaturizer
from experiments.tasks.text_labels.head_fitting import HeadFitting
from experiments.tasks.text_labels.kinds import Weights
from experiments.tasks.text_labels.pool_fitting import PoolFitting, where_it_helps
from experiments.tasks.text_labels.reader import TextReader
from experiments.tasks.text_labels.scorer import ClassScorer
from experiments.tasks.text_labels.vector_store import VectorStore

MAX_ROWS = 20_000  # that a head is fitted on
MAX_UNLABELLED = 20_000
FOLDS = 5
LAYER = "head/mean/classifier"
# The modules that run the encoder. Their code counts in the key of stored vectors.
ENCODING = (
    "experiments.tasks.text_labels.model",
    "experiments.tasks.text_labels.heads",
    "experiments.inference.packed_runner",
)


def fitted_on(train: Split) -> Split:
    return dataclasses.replace(train, limit=min(train.limit or MAX_ROWS, MAX_ROWS))


@dataclass(frozen=True)
class MeanHeadStart:
    dataset: Dataset[Example]
    featurizer: TextFeaturizer
    scorer: ClassScorer
    splits: Mapping[str, Split]
    class_weights: Weights
    encoder: Json  # all that decides the untouched encoder
    width: int  # of its vectors
    open_store: Callable[[], VectorStore]

    @property
    def reader(self) -> TextReader[Any]:
        return cast(TextReader[Any], self.dataset.reader)

    @cached_property
    def _store(self) -> VectorStore | None:
        """Only for a run that is one round of many: a stored vector may differ from a new one by rounding."""
        return (
            self.open_store()
            if self.reader.config.data.unlabelled or self.reader.learns_without_rows
            else None
        )

    def __call__(self, prepared: Mapping[str, Features], model: Any, forward: Forward) -> Start:
        config = self.reader.config
        features = dict(prepared)
        if config.tuning.method == "frozen" or not config.trainer.trains:
            for name in prepared.keys() & self.splits.keys():
                if config.trainer.trains or name != "train":
                    features[name] = self._with_vectors(prepared[name], self.splits[name], model, forward)
        if not self.reader.learns_without_steps:
            return Start(features)
        train = prepared["train"]
        split = self.splits["train"]
        if self.dataset.count(split) > MAX_ROWS:
            log.info(f"Fitting the head on a sample of {MAX_ROWS:,} of the {len(train):,} rows.")
            split = fitted_on(split)
            train = cache.prepare(self.dataset, self.featurizer, {"train": split})["train"]
        texts = self._unlabelled()
        store = self._store
        vectors = (
            store.vectors_of(texts, lambda new: forward(model.vectors, new)["vectors"]) if store else None
        )
        start = self._fit(
            self._with_vectors(train, split, model, forward), split, features, vectors if texts else None
        )
        if store:
            log.info(f"Encoded {store.encoded:,} new texts.")
        digests = training_rows.packed(self.reader.describe(example).digest for example in texts)
        return dataclasses.replace(start, assets={training_rows.UNLABELLED: digests} if texts else {})

    def _unlabelled(self) -> list[Example]:
        if not (given := self.dataset.unlabelled()):
            return []
        if not self.scorer.kind.is_exclusive:
            log.warning("Only single classes are learnt from data.unlabelled, so training leaves it out.")
            return []
        return pool.sample(pool.examples(self.dataset, given, self.splits.values()), MAX_UNLABELLED)

    def _fit(
        self, train: Features, split: Split, features: dict[str, Features], unlabelled: np.ndarray | None
    ) -> Start:
        vectors = train.field("vectors")
        targets = train.field("targets")
        added = len(self.featurizer.added_examples())  # these rows come last, and are never held out
        real = len(train) - added
        folds = self.dataset.folds_within(split, FOLDS) if real >= 2 else []
        folds = [
            Division(np.pad(kept, (0, added), constant_values=True), np.pad(held_out, (0, added)))
            for kept, held_out in folds
        ]
        fitting = HeadFitting(self.scorer.kind, vectors, targets, self.class_weights, folds)
        estimates = bool(folds) and "eval" not in features

        def solve() -> JsonObject:
            import sklearn.linear_model  # noqa: F401  # loads the libraries whose threads are limited
            from threadpoolctl import threadpool_limits

            # The solver alternates between libraries, whose idle threads would compete for the cores.
            with threadpool_limits(1):
                head, strength = fitting.fitted() if real else (fitting.nearest_mean(), 0.0)
                logits = fitting.held_out_logits(strength) if estimates else None
                verdict = ""
                if unlabelled is not None:
                    head, logits, verdict = where_it_helps(
                        PoolFitting(fitting, unlabelled), head, strength, logits
                    )
            arrays = head._asdict() | ({} if logits is None or not estimates else {"logits": logits})
            packed = {name: base64.b64encode(each.tobytes()).decode() for name, each in arrays.items()}
            return {"strength": strength, "verdict": verdict, **packed}

        content = [
            fingerprints.of_bytes(np.array(each).tobytes())
            for each in (vectors, targets, folds, () if unlabelled is None else unlabelled)
        ]
        labels = dataclasses.asdict(self.scorer.kind.labels)
        key = ["head", content, labels, self.class_weights, estimates, source_code.of_modules([__name__])]
        solved = fingerprints.remembered(self.reader.config.cache, key, solve)
        if real:
            log.info(f"Fitted the head on {real:,} rows, with the regularisation C={solved['strength']:g}.")
        else:
            self._refuse_nameless(targets)
            log.info("Made the head from the classes' names. With no labelled rows, there is no fine-tuning.")
            del features["train"]
        if solved["verdict"]:
            log.info("%s", solved["verdict"])
        chosen = ["the regularisation", *["the use of data.unlabelled"] * (unlabelled is not None)]

        def array(name: str) -> np.ndarray:
            numbers = np.frombuffer(base64.b64decode(solved[name]), np.float32)
            return numbers.reshape(-1, len(self.scorer.kind.labels.names))

        weights = {f"{LAYER}/kernel": array("kernel"), f"{LAYER}/bias": array("bias")[0]}
        return Start(
            features,
            weights,
            self._estimate(train, split, folds, array("logits"), chosen) if estimates else None,
        )

    def _refuse_nameless(self, targets: np.ndarray) -> None:
        labels = self.scorer.kind.labels
        lacking = [
            name for n, name in enumerate(labels.names) if n not in targets and name != labels.no_class
        ]
        if lacking:
            raise UserError(f"task.labels: {listing(lacking)} says nothing by itself. Give it a description.")

    def _estimate(
        self,
        train: Features,
        split: Split,
        folds: Sequence[Division],
        logits: np.ndarray,
        chosen: Sequence[str],
    ) -> Estimate:
        kind = self.scorer.kind
        predictions: dict[int, JsonObject] = {
            key: {
                "id": each.id,
                **kind.answer(kind.values(own.astype(float))),
                "gold": kind.gold(each.label, each.where),
                **({"was_suggested": True} if getattr(each, "was_suggested", False) else {}),
            }
            for (key, each), own in zip(self.dataset.by_key(split).items(), logits, strict=False)
            if each.label is not None and not np.isnan(own[0])
        }
        digests = train.digests
        repeated = sum(
            np.isin(digests[held_out], digests[kept & (digests != 0)]).sum() for kept, held_out in folds
        )
        return Estimate(predictions, split, len(folds), chosen, int(repeated))

    def _with_added(self, split: Split) -> list[Example]:
        return [*self.dataset.examples(split), *(self.featurizer.added_examples() if split.is_train else ())]

    def _with_vectors(self, features: Features, split: Split, model: Any, forward: Forward) -> Features:
        settings = self.reader.settings

        def compute() -> np.ndarray:
            """A part of a file takes its rows from the whole, so that all folds share one pass."""
            if self._store:
                examples = self._with_added(split)
                return self._store.vectors_of(examples, lambda new: forward(model.vectors, new)["vectors"])
            if split.share == "all" or split.limit or settings.eval_length != settings.max_length:
                return forward(model.vectors, features)["vectors"]
            whole_split = dataclasses.replace(split, name="train", share="all")
            whole = cache.prepare(self.dataset, self.featurizer, {"train": whole_split})["train"]
            rows = {text_of(example): row for row, example in enumerate(self._with_added(whole_split))}
            vectors = self._with_vectors(whole, whole_split, model, forward).field("vectors")
            return vectors[[rows[text_of(example)] for example in self._with_added(split)]]

        key = [
            storage.name(features.folder),
            self.encoder,
            forward.precision,
            source_code.of_modules(ENCODING),
        ]
        folder = storage.join(self.reader.config.cache, "features", fingerprints.of_value(key))
        field = Field("vectors", "float32", self.width, is_derived=True)
        return preparation.with_field(features, field, folder, compute)
