"""Being removed."""

from experiments.tasks.text_labels.reader import GUESS_COLUMN

__all__ = ["GUESS_COLUMN"]
