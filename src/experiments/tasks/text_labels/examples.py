"""A classifier's examples and its predictions."""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict

Gold = str | float | list[str]  # a class, a score, or several labels


class TextExample(NamedTuple):
    id: str
    text: str
    pair: str | None = None
    label: Gold | None = None  # as the file spells it
    where: str = ""  # file and line, for messages
    columns: Mapping[str, object] | None = None  # the whole row, where it is asked for
    was_suggested: bool = False  # by `mode=suggest`, which makes it no fair sample
    is_numbered: bool = False  # whether its id is ours, since its file has none


class TokenExample(NamedTuple):
    """One that another program has already tokenized."""

    id: str
    tokens: list[int]
    first_segment_length: int
    label: Gold | None
    where: str


Example = TextExample | TokenExample


def text_of(example: Example) -> str:
    """All that the model reads of it."""
    if isinstance(example, TokenExample):
        return str(example.tokens)
    return f"{example.text}\0{example.pair or ''}" if example.text or example.pair else ""


class ClassPrediction(TypedDict, total=False):
    id: str
    label: str  # one of these three, by the kind of labels
    labels: list[str]
    score: float
    probabilities: dict[str, float]
    gold: Gold
    was_suggested: bool
