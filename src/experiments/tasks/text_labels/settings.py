"""The settings that every classifier has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from experiments.config.names import is_import_path
from experiments.config.roles import Added, AfterFeatures
from experiments.config.schema import LossSettings

HEADS = ("cls", "max_mean", "mean")


@dataclass(frozen=True, kw_only=True)
class ClassificationSettings(LossSettings):
    keep: Literal["first", "last", "both_ends"]
    """Which part of a long text is kept. With both_ends, a quarter comes from its start and the rest from its
    end."""
    head: AfterFeatures[str]
    """The classifier on top of the encoder. It is cls, mean, max_mean, or the dotted path of your own."""
    head_init: AfterFeatures[Added[Literal["random", "fitted"]]] = "random"
    """With fitted, the mean head starts as a linear model that is solved on the untouched encoder's
    vectors."""
    label_names: Added[bool] = False
    """Whether each label's name is also used as a training row."""
    thresholds: AfterFeatures[Added[Literal["tuned"] | None]] = None
    """With tuned, each of several labels gets the threshold that suits the validation set. Otherwise it is
    0.5."""

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.head_init == "fitted" and self.head != "mean":
            yield "task.head_init=fitted solves a linear model on mean vectors. Add task.head=mean."
        if self.head not in HEADS and not is_import_path(self.head):
            yield f"task.head={self.head}: should be {', '.join(HEADS)}, or the dotted path of a class."


C = TypeVar("C", bound=ClassificationSettings)
