"""The public names with which a package of your own adds a task."""

from experiments.data.examples import Skipped, Split
from experiments.tasks.classification.base import ClassificationSettings, ClassificationTask, TextExample
from experiments.tasks.classification.labels import Labels

__all__ = ["ClassificationSettings", "ClassificationTask", "Labels", "Skipped", "Split", "TextExample"]
