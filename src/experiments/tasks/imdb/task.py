"""Is a film review positive or negative?"""

from experiments.tasks.imdb.reader import ImdbReader
from experiments.tasks.text_labels.settings import ClassificationSettings
from experiments.tasks.text_labels.task import TextClassification


class Imdb(TextClassification[ClassificationSettings]):
    @property
    def reader(self) -> ImdbReader:
        return ImdbReader(self.config)


TASK = Imdb
