"""Rows of a table as examples."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

from experiments.config.schema import DataConfig
from experiments.core import escaping
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.datasets.reader import joined
from experiments.readers import tables, verdicts
from experiments.readers.columns import Columns, folded
from experiments.tasks.text_labels.examples import TextExample
from experiments.tasks.text_labels.label_cells import ticked
from experiments.tasks.text_labels.numbers import decimal_marks, parse_score

LABEL_COLUMN = "label:"  # starts the role of each 0/1 column
GUESS_COLUMN = "model_guess"  # by which a file from `mode=suggest` is known
SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "average", "mean"}


def for_split(split: Split, texts: Columns, label: Sequence[str], one_each: bool = False) -> Columns:
    """The label is required, except in a test set. With `one_each`, every name is a column of its own."""
    columns = dataclasses.replace(texts, keeps_all=split.keeps_columns)
    if not split.labelled:
        return columns
    wanted = {f"{LABEL_COLUMN}{name}": [name] for name in label} if one_each else {"label": label}
    if split.is_test:
        return dataclasses.replace(columns, optional={**texts.optional, **wanted}, trailing=list(wanted))
    return dataclasses.replace(columns, required={**texts.required, **wanted})


class RowNumbers:
    """Ids for the rows of a split whose files have none."""

    def __init__(self, split: Split) -> None:
        self._split = split
        self._numbers = itertools.count()
        self._has_ids: bool | None = None

    def __next__(self) -> int:
        return next(self._numbers)

    def id_of(self, row: tables.Row, columns: Columns, data: DataConfig) -> str:
        """Blank where only other rows have an id: a number could be one of theirs."""
        number = next(self)
        if "id" in row.cells:
            return str(row.cells["id"])
        if self._has_ids is None:
            self._has_ids = any(
                tables.has_column(file, columns, data, "id", self._split.member) for file in self._split.files
            )
        return "" if self._has_ids else str(number)


def examples(
    path: str,
    split: Split,
    columns: Columns,
    data: DataConfig,
    numbers: RowNumbers,
    no_label: tuple[str, ...] = ("",),
    has_scores: bool = False,
    has_lists: bool = False,
) -> Iterator[TextExample | Skipped]:
    """A cell in `no_label` means that there is no label. With `has_lists`, an annotated row may have none."""
    columns = verdicts.with_verdicts(columns, path)
    if not any(GUESS_COLUMN in names for names in columns.required.values()):
        columns = dataclasses.replace(columns, optional={**columns.optional, "guess": [GUESS_COLUMN]})
    elif split.labelled:
        raise UserError(
            f"{GUESS_COLUMN} holds a model's guesses. Copy those that are right into the label's column."
        )

    @functools.cache
    def marks_in_file() -> set[str]:
        return decimal_marks(
            str(row.cells.get("label")) for row in tables.read(path, columns, data, split.member)
        )

    flags = [role for role in {**columns.required, **columns.optional} if role.startswith(LABEL_COLUMN)]
    text: tables.Cell = ""
    for row in tables.read(path, columns, data, split.member):
        where, cells, _ = row
        if was_suggested := "guess" in cells:
            cells |= {role: escaping.from_csv(cell) for role, cell in cells.items() if isinstance(cell, str)}
        text, pair, label = cells["text"], cells.get("pair"), cells.get("label")
        if len(parts := [cells[role] for role in columns.required if role.startswith("text")]) > 1:
            text = joined(list(map(str, parts)))
        if has_lists and label == "" and verdicts.is_annotated(row):
            label = []
        if verdicts.is_rejected(row):
            if not split.is_test:
                yield Skipped(verdicts.REJECTED, where)
                continue
            label = ""
        elif flags:
            label = ticked({role.removeprefix(LABEL_COLUMN): cells.get(role, "") for role in flags}, where)
        if isinstance(text, list) or isinstance(pair, list):
            raise UserError(f"{where}: the text is a list. Join its parts into one string.")
        example = TextExample(
            numbers.id_of(row, columns, data),
            text,
            pair,
            None if label in no_label else label,
            where,
            row.whole,
            was_suggested,
            "id" not in cells,
        )
        if has_scores and example.label is not None:
            example = example._replace(label=parse_score(str(label), where, marks_in_file))
        if split.is_test or ((text or pair) and example.label is not None):
            yield example
        else:
            yield Skipped("rows without a label" if text or pair else "rows without text", where)
    if has_scores and not split.is_test and folded(str(text)).rstrip(":") in SUMMARY_WORDS:
        raise UserError(f"{where}: the last row, {text!r}, looks like a summary. Remove it, or move it up.")
