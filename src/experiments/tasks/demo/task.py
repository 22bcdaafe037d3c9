"""The smallest task: fixed labels, and a table with the columns `text` and `label`."""

from collections.abc import Collection

from experiments.core import storage
from experiments.datasets.examples import Split
from experiments.datasets.finder import FolderLayout
from experiments.datasets.reader import SAMPLES
from experiments.tasks.text_labels.labels import Labels
from experiments.tasks.text_labels.settings import ClassificationSettings
from experiments.tasks.text_labels.task import ClassificationTask


class Demo(ClassificationTask[ClassificationSettings]):
    sample = "tickets"
    labels = Labels("classes", ("account", "billing", "shipping", "technical"))
    column_advice = "For data of your own, use task=classify."

    def folder_layout(self, folder: str) -> FolderLayout:
        return FolderLayout(folder, [storage.join(folder, name) for name in ("train.csv", "eval.csv")])

    def download(self, names: Collection[str]) -> list[Split]:
        return self.native(str(SAMPLES / self.sample))


TASK = Demo
