"""Caches of sentence vectors: by text, for rounds of labelling, and beside a split's features."""

import dataclasses
import io
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import platformdirs

from experiments.core import fingerprints, source_code, storage
from experiments.datasets.examples import Split, digest_of
from experiments.features import cache, preparation
from experiments.features.features import Features
from experiments.features.layout import Field
from experiments.models.sentences import Sentences
from experiments.tasks.encoder_task import EncoderTask
from experiments.tasks.text_labels.examples import Example, text_of
from experiments.tasks.text_labels.featurizer import TextFeaturizer

Encode = Callable[[Features], np.ndarray]
DIGESTS = ".digests.npy"  # is written after the vectors that it lists
VECTORS = ".vectors.npy"
ENCODING = ("experiments.tasks.text_labels.model", "experiments.inference.packed_runner")  # run the encoder


def _key(task: EncoderTask[Any], *content: object) -> str:
    """`content` names the weights, the tokens and the precision. The seed counts where weights are random."""
    config = task.config
    is_random = not task.trained and (config.tuning.method == "adapter" or not task.backbone.files)
    encoder = [vars(task.backbone.architecture), vars(config.tuning), config.seed if is_random else None]
    return fingerprints.of_value([content, encoder, source_code.of_modules([__name__, *ENCODING])])


def _width(task: EncoderTask[Any]) -> int:
    return Sentences.of(task.backbone.architecture).size(task.backbone.architecture)


class VectorStore:
    """For the encoder as it is now. A run that has not changed it shares the store of its source.

    Only the digests stay in memory. Vectors are mapped from their files, which must be local for that.
    """

    def __init__(self, task: EncoderTask[Any], featurizer: TextFeaturizer, encode: Encode) -> None:
        weights = [
            fingerprints.of_bytes(np.ascontiguousarray(value).tobytes())
            for name, value in sorted(task.pretrained_weights().items())
            if not name.startswith(("head/", "pooler/"))
        ]
        config = task.config
        root = platformdirs.user_cache_dir("experiments") if storage.is_remote(config.cache) else config.cache
        key = _key(task, weights, featurizer.token_fingerprint, config.trainer.precision)
        self._folder = os.path.join(root, "vectors", key)
        self._task, self._featurizer, self._encode = task, featurizer, encode
        self._parts: dict[str, np.ndarray] = {}  # each file's digests, in rising order
        self.encoded = 0  # texts so far
        for name in sorted(storage.children(self._folder)):
            with suppress(OSError, ValueError, EOFError):
                if name.endswith(DIGESTS):
                    self._parts[name.removesuffix(DIGESTS)] = np.load(os.path.join(self._folder, name))

    def vectors_of(self, examples: Sequence[Example]) -> np.ndarray:
        wanted = np.array([digest_of(text_of(example)) for example in examples], np.int64)
        digests, firsts, places = np.unique(wanted, return_index=True, return_inverse=True)
        vectors = np.zeros((len(digests), _width(self._task)), np.float32)
        for name, known in self._parts.items():
            rows = np.minimum(np.searchsorted(known, digests), len(known) - 1)
            if (hits := known[rows] == digests).any():
                with suppress(OSError, ValueError, EOFError, IndexError):
                    stored = np.load(os.path.join(self._folder, name + VECTORS), mmap_mode="r")[rows[hits]]
                    vectors[np.flatnonzero(hits)[_are_whole(stored)]] = stored[_are_whole(stored)]
        if (missing := ~_are_whole(vectors)).any():
            new = [examples[index]._replace(label=None) for index in firsts[missing]]
            with cache.features_of(self._featurizer, new, self._task.config) as features:
                vectors[missing] = self._encode(features)
            self._add(digests[missing], vectors[missing])
        return vectors[places]

    def _add(self, digests: np.ndarray, vectors: np.ndarray) -> None:
        name = uuid.uuid4().hex
        for ending, array in {VECTORS: vectors, DIGESTS: digests}.items():
            content = io.BytesIO()
            np.save(content, array)
            storage.write(os.path.join(self._folder, name + ending), content.getvalue())
        self._parts[name] = digests
        self.encoded += len(digests)


def _are_whole(vectors: np.ndarray) -> np.ndarray:
    """Every vector has unit length, so one that has not is missing or damaged."""
    return np.abs(np.linalg.norm(vectors, axis=1) - 1) < 1e-4


@dataclass(frozen=True)
class SplitVectors:
    task: EncoderTask[Any]
    featurizer: TextFeaturizer
    encode: Encode
    precision: str
    store: VectorStore | None

    def added_to(self, features: Features, split: Split) -> Features:
        key = _key(self.task, self.task.weights_fingerprint(), storage.name(features.folder), self.precision)
        folder = storage.join(self.task.config.cache, "features", key)
        field = Field("vectors", "float32", _width(self.task), is_derived=True)
        return preparation.with_field(features, field, folder, lambda: self._computed(features, split))

    def _computed(self, features: Features, split: Split) -> np.ndarray:
        """A part of a file takes its vectors from the whole, so that all folds share one pass."""
        if self.store:
            return self.store.vectors_of(self._examples(features, split))
        settings = self.task.settings
        if split.share == "all" or split.limit or settings.eval_length != settings.max_length:
            return self.encode(features)
        whole_split = dataclasses.replace(split, name="train", share="all")
        whole = cache.prepare(self.task.dataset, self.featurizer, {"train": whole_split})["train"]
        # By text, so that rows with the same text get the same vector, however each was rounded.
        rows = {text_of(example): row for row, example in enumerate(self._examples(whole, whole_split))}
        vectors = self.added_to(whole, whole_split).field("vectors")
        return vectors[[rows[text_of(example)] for example in self._examples(features, split)]]

    def _examples(self, features: Features, split: Split) -> list[Example]:
        read, synthetic = self.task.dataset.by_key(split), self.featurizer.added_examples()
        return [read[key] if key >= 0 else synthetic[-key - 1] for key in features.keys.tolist()]
