"""The keys of `task=classify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from experiments.config.effects import Idle, InTraining
from experiments.config.roles import Added, AfterFeatures, Input
from experiments.config.schema import Name, Path, Positive, Text
from experiments.tasks.text_labels.settings import ClassificationSettings

ONE_LABEL = Idle(lambda config: config.task.kind != "multilabel", "task.kind is not multilabel", None)


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(ClassificationSettings):
    kind: Literal["classes", "regression", "multilabel"]
    """Whether a row has one class, a score, or several labels."""
    text: Text | Annotated[tuple[Text, ...], Field(min_length=1)]
    """The column that holds the text, or a list of columns that are joined by line breaks."""
    text_pair: Text | None
    """The column of a second text."""
    label: Text | tuple[Text, ...]
    """The column that holds the label, or a list of 0/1 columns with one for each label."""
    id: Text | None
    """The column that names the rows. By default it is id, or else the row's number from 0."""
    separator: Annotated[Text | None, ONE_LABEL]
    """What stands between a row's labels. By default it is a comma, a semicolon or a bar."""
    class_weights: InTraining[AfterFeatures[Literal["balanced"] | dict[str, Positive] | None]]
    """Weights for the training loss, as balanced or as a mapping such as {rare:5}."""
    labels: AfterFeatures[Input[tuple[Text, ...] | Path | None]] = None
    """The classes, as a list of names or a file of names and descriptions. With recipe=quick, data.train may
    then be left out."""
    no_class: Added[Name | None] = None
    """The label of rows that belong to no class. A text gets it when the model is not sure of any."""
    thresholds: Annotated[AfterFeatures[Added[Literal["tuned"] | None]], ONE_LABEL] = None

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.class_weights and self.kind == "regression":
            yield "task.class_weights has no meaning with task.kind=regression."
        if self.no_class and self.kind != "classes":
            yield "task.no_class is for task.kind=classes. With several labels, a row may simply have none."
        if self.labels and (self.kind == "regression" or not isinstance(self.label, str)):
            yield "task.labels names the classes in one column. It does not go with scores or 0/1 columns."
        if shared := {*self.text_parts, self.text_pair} & set(self.label_columns):
            yield f"task.label={shared.pop()} is also the text's column."
        if self.kind == "regression" and not isinstance(self.label, str):
            yield "task.kind=regression predicts one score, so task.label must name one column."

    @property
    def text_parts(self) -> tuple[str, ...]:
        return (self.text,) if isinstance(self.text, str) else self.text

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label
