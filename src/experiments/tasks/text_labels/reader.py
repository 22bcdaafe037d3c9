"""What the readers of classification data share."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.readers import tfrecords
from experiments.tasks.protocols import Reader
from experiments.tasks.text_labels import garden_records
from experiments.tasks.text_labels.examples import Example, TextExample, text_of
from experiments.tasks.text_labels.kinds import kind_of
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.rows import RowNumbers
from experiments.tasks.text_labels.settings import C


class TextReader(Reader[C, Example]):
    takes_pairs: bool = False
    labels: Labels | None = None  # if they are known without reading the data

    @property
    def learns_without_steps(self) -> bool:
        return self.settings.head_init == "fitted"

    @property
    def text_columns(self) -> Sequence[Sequence[str]]:
        return [["text"], ["text_pair"]] if self.takes_pairs else [["text"]]

    def from_texts(self, index: int, *texts: str) -> TextExample:
        if len(texts) != (2 if self.takes_pairs else 1):
            raise UserError(f"Input {index} must be {'a pair of texts' if self.takes_pairs else 'one text'}.")
        return TextExample(str(index), texts[0].strip(), texts[1].strip() if self.takes_pairs else None)

    def columns_of(self, example: Example) -> Mapping[str, object]:
        if not isinstance(example, TextExample):
            return {}
        texts = zip(self.text_columns, (example.text, example.pair), strict=False)
        return example.columns or {names[0]: text for names, text in texts}

    def text_of(self, example: Example) -> str:
        return text_of(example)

    def stratum(self, example: Example) -> str:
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
