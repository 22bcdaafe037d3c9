"""The keys of `task=ner`."""

from dataclasses import dataclass

from experiments.config.roles import Added
from experiments.config.schema import LossSettings, Text


@dataclass(frozen=True, kw_only=True)
class NerSettings(LossSettings):
    tokens: Text | None
    """A table's column of words. By default it is tokens or words."""
    tags: Text | None
    """A table's column of tags, or of spans. By default it is tags, ner_tags, labels, label, entities or
    spans."""
    text: Text | None
    """A table's column of raw text. By default it is text."""
    tag_names: tuple[str, ...] | None
    """If the tags are numbers, what each stands for, such as [O,B-PER,I-PER]."""
    bare_tags: Added[bool] = False
    """Whether tags are types without B- or I-, such as PER.

    Neighbouring words of one type are then one entity.
    """
    sentence: Added[Text | None] = None
    """For a table with a word on each row, the column whose next value starts a new sentence."""
