"""Sentence vectors by their texts, so that a round of labelling encodes only what it has not seen."""

import io
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import platformdirs

from experiments.config.schema import Config
from experiments.core import storage
from experiments.datasets.examples import digest_of
from experiments.features import cache
from experiments.features.features import Features
from experiments.tasks.text_labels.examples import Example, text_of
from experiments.tasks.text_labels.featurizer import TextFeaturizer

DIGESTS = ".digests.npy"  # is written after the vectors that it lists
VECTORS = ".vectors.npy"


class VectorStore:
    """Only the digests stay in memory. Vectors are mapped from their files, which must be local for that."""

    def __init__(self, config: Config, key: str, featurizer: TextFeaturizer, size: int) -> None:
        cache = (
            platformdirs.user_cache_dir("experiments") if storage.is_remote(config.cache) else config.cache
        )
        self._folder = os.path.join(cache, "vectors", key)
        self._config = config
        self._featurizer = featurizer
        self._size = size
        self._parts: dict[str, np.ndarray] = {}  # each file's digests, in rising order
        self.encoded = 0  # texts so far
        for name in sorted(storage.children(self._folder)):
            with suppress(OSError, ValueError, EOFError):
                if name.endswith(DIGESTS):
                    self._parts[name.removesuffix(DIGESTS)] = np.load(os.path.join(self._folder, name))

    def vectors_of(self, examples: Sequence[Example], encode: Callable[[Features], np.ndarray]) -> np.ndarray:
        wanted = np.array([digest_of(text_of(each)) for each in examples], np.int64)
        digests, firsts, places = np.unique(wanted, return_index=True, return_inverse=True)
        vectors = np.zeros((len(digests), self._size), np.float32)
        for name, known in self._parts.items():
            rows = np.minimum(np.searchsorted(known, digests), len(known) - 1)
            if (found := known[rows] == digests).any():
                with suppress(OSError, ValueError, EOFError, IndexError):
                    stored = np.load(os.path.join(self._folder, name + VECTORS), mmap_mode="r")[rows[found]]
                    vectors[np.flatnonzero(found)[_are_whole(stored)]] = stored[_are_whole(stored)]
        if (missing := ~_are_whole(vectors)).any():
            new = [examples[index]._replace(label=None) for index in firsts[missing]]
            with cache.features_of(self._featurizer, new, self._config) as features:
                vectors[missing] = encode(features)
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
