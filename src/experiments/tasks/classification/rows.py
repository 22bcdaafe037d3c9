"""Rows of a table as examples."""

from collections.abc import Iterator

from experiments.config import DataConfig
from experiments.data import tables
from experiments.data.columns import Columns
from experiments.data.examples import Skipped, Split
from experiments.errors import UserError
from experiments.tasks.classification.base import TextExample


def for_split(split: Split, texts: Columns, label: list[str]) -> Columns:
    """The label is required, except in a test set."""
    required, optional = dict(texts.required), dict(texts.optional)
    (optional if split.is_test else required)["label"] = label
    return Columns(required, optional, texts.advice, texts.headerless)


def examples(
    path: str,
    split: Split,
    columns: Columns,
    data: DataConfig,
    numbers: Iterator[int],
    no_label: tuple[str, ...] = ("",),
) -> Iterator[TextExample | Skipped]:
    """`numbers` gives ids to rows that have none. A cell in `no_label` means that there is no label."""
    for (where, cells), number in zip(tables.read(path, columns, data), numbers, strict=False):
        text, pair, label = cells["text"], cells.get("pair"), cells.get("label")
        if isinstance(text, list) or isinstance(pair, list):
            raise UserError(f"{where}: the text is a list. Join its parts into one string.")
        example = TextExample(
            str(cells.get("id") or number), text, pair, None if label in no_label else label, where
        )
        if split.is_test or ((text or pair) and example.label is not None):
            yield example
        else:
            yield Skipped("rows without a label" if text or pair else "rows without text", where)
