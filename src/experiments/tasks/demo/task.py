"""The smallest task: fixed labels, and a table with the columns `text` and `label`."""

from collections.abc import Iterator

from experiments.core import storage
from experiments.datasets.examples import Skipped, Split
from experiments.datasets.reader import SAMPLES
from experiments.readers.columns import Columns
from experiments.tasks.text_labels import rows
from experiments.tasks.text_labels.examples import TextExample
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.rows import RowNumbers
from experiments.tasks.text_labels.settings import ClassificationSettings
from experiments.tasks.text_labels.task import ClassificationTask


class Demo(ClassificationTask[ClassificationSettings]):
    sample = "tickets"
    labels = Labels("classes", ("account", "billing", "shipping", "technical"))

    def native(self, path: str) -> list[Split]:
        return [Split(name, (storage.join(path, f"{name}.csv"),)) for name in ("train", "eval")]

    def download(self, *, with_train: bool) -> list[Split]:
        return self.native(str(SAMPLES / self.sample))

    def read(self, split: Split) -> Iterator[TextExample | Skipped]:
        texts = Columns({"text": ["text"]}, {"id": ["id"]}, "For data of your own, use task=classify.")
        numbers = RowNumbers(split)
        for path in split.files:
            yield from rows.examples(
                path, split, rows.for_split(split, texts, ["label"]), self.config.data, numbers
            )


TASK = Demo
