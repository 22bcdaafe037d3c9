"""What the readers of classification data share."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import ClassVar

from experiments.datasets.examples import Facts, Skipped, Split
from experiments.datasets.reader import Column, Reader
from experiments.readers import tfrecords
from experiments.readers.tables import Row
from experiments.tasks.text_labels import garden_records
from experiments.tasks.text_labels.examples import Example, TextExample, TokenExample
from experiments.tasks.text_labels.kinds import kind_of
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.rows import RowNumbers
from experiments.tasks.text_labels.settings import C


class TextReader(Reader[C, Example]):
    takes_pairs: bool = False
    takes_unlabelled: ClassVar[bool] = False
    labels: Labels | None = None  # if they are known without reading the data

    @property
    def learns_without_steps(self) -> bool:
        return self.settings.head_init == "fitted"

    @property
    def learns_without_rows(self) -> bool:
        return False

    @property
    def columns(self) -> Sequence[Column]:  # type: ignore[override]
        return [Column("text", ["text"]), Column("pair", ["text_pair"])][: 1 + self.takes_pairs]

    def example(self, row: Row) -> TextExample:
        pair = str(row.cells["pair"]).strip() if self.takes_pairs else None
        return TextExample(str(row.cells["id"]), str(row.cells["text"]).strip(), pair)

    def describe(self, example: Example) -> Facts:
        if isinstance(example, TokenExample):
            return Facts([str(example.tokens)], self.spelled_label(example), cells={})
        texts = (example.text, example.pair or "")
        cells = example.columns or {
            column.headers[0]: text for column, text in zip(self.columns, texts, strict=False)
        }
        return Facts(texts, self.spelled_label(example), cells=cells)

    def strata(self, labels: Sequence[str], by_row: bool) -> Sequence[str]:
        """Most combinations of several labels are too rare to be strata, so a row goes by its rarest."""
        if by_row or not labels or self.labels_in(labels[0]) is None:
            return list(map(cache(self.same_stratum), labels))
        rows = [names or [] for names in map(cache(self.labels_in), labels)]
        counts = Counter(name for names in rows for name in names)
        rarest = (min(names, key=lambda name: (counts[name], name), default="") for names in rows)
        return [f"{name}\0{len(names) > 1}" for name, names in zip(rarest, rows, strict=True)]

    def spelled_label(self, example: Example) -> str:
        if not self.labels or example.label is None:
            return ""
        kind = kind_of(self.labels)
        return json.dumps(kind.names_in(kind.gold(example.label, example.where)))

    def same_stratum(self, stratum: str) -> str:
        return stratum if self.labels_in(stratum) is None else ""

    def labels_in(self, stratum: str) -> list[str] | None:
        return json.loads(stratum) if self.labels and self.labels.kind == "multilabel" else None


class TextOrRecordReader(TextReader[C]):
    """For files that may hold texts or Model Garden's records."""

    @abstractmethod
    def read_texts(self, path: str, split: Split, numbers: RowNumbers) -> Iterator[TextExample | Skipped]:
        """`numbers` counts the rows of all the split's files."""

    def read(self, split: Split) -> Iterator[Example | Skipped]:
        numbers = RowNumbers(split)
        for path in split.files:
            read = garden_records.read if tfrecords.is_tfrecord(path) else self.read_texts
            yield from read(path, split, numbers)
