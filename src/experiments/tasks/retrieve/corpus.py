"""The passages that are searched, as they were at one moment, and what follows from their texts alone."""

import itertools
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from experiments.core import fingerprints
from experiments.datasets.examples import digest_of
from experiments.readers import trec
from experiments.readers.columns import folded
from experiments.tasks.retrieve.bm25 import Bm25
from experiments.tasks.retrieve.passages import Passage


class Corpus:
    """Documents are numbered in falling order of their ids, which is how trec_eval breaks a tie."""

    def __init__(self, passages: Iterable[Passage], *, is_folder: bool = False) -> None:
        self.passages = sorted(passages, key=lambda passage: trec.spelled(passage.document), reverse=True)
        self.documents = list(dict.fromkeys(passage.document for passage in self.passages))
        self._numbers = {name: number for number, name in enumerate(self.documents)}
        self._is_folder = is_folder
        self.document_of = np.array([self._numbers[passage.document] for passage in self.passages])
        self.bounds = np.searchsorted(self.document_of, np.arange(len(self.documents) + 1))

    @cached_property
    def digests(self) -> np.ndarray:
        """Of each passage, exactly as it is encoded."""
        return np.array([digest_of(passage.with_title) for passage in self.passages], np.int64)

    @cached_property
    def fingerprint(self) -> str:
        places = [
            (passage.span, passage.shifts, passage.tag, len(passage.title)) for passage in self.passages
        ]
        content = fingerprints.of_bytes(self.digests.tobytes() + self.bounds.tobytes())
        return fingerprints.of_value([content, self.documents, places])

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(passage.with_title for passage in self.passages)

    @cached_property
    def text_numbers(self) -> np.ndarray:
        """For each passage, a number that it shares with those of the same text, under whichever title."""
        digests = [digest_of(folded(passage.text or passage.title)) for passage in self.passages]
        return np.unique(digests, return_inverse=True)[1]

    def passages_of(self, documents: Iterable[str]) -> np.ndarray:
        """Their numbers. A document that the corpus lacks has none."""
        numbers = [self._numbers[name] for name in documents if name in self._numbers]
        return np.fromiter(itertools.chain(*(range(*self.bounds[n : n + 2]) for n in numbers)), np.int64)

    def digest_of(self, document: str) -> int:
        """Of its whole text, in whichever letter case and spacing."""
        return digest_of(folded(" ".join(self.passages[n].text for n in self.passages_of([document]))))

    def __contains__(self, document: str) -> bool:
        return document in self._numbers

    def named(self, name: str) -> str:
        """The id of the document that a user calls so. A file may have more folders before it, or none."""
        if name in self._numbers:
            return name
        parts = posixpath.normpath(_comparable(name)).split("/")
        spellings = ["/".join(parts[first:]) for first in range(len(parts) if self._is_folder else 1)]
        found = (self._by_spelling[each] for each in spellings if each in self._by_spelling)
        return next(found, name)

    def with_ids(self, grades: Mapping[str, int]) -> dict[str, int]:
        return {self.named(name): grade for name, grade in grades.items()}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        by_name: dict[str, list[str]] = {}
        for document in self.documents if self._is_folder else ():
            by_name.setdefault(posixpath.basename(_comparable(document)), []).append(document)
        whole = {_comparable(each): document for document in self.documents for each in _spellings(document)}
        return {name: files[0] for name, files in by_name.items() if len(files) == 1} | whole


def _spellings(document: str) -> Sequence[str]:
    return document, trec.spelled(document)


def _comparable(name: str) -> str:
    """macOS spells an accent as two characters, and Windows parts folders by backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")
