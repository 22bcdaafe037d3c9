"""A classifier's predictions as a table, and back."""

import dataclasses
import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import cast

from experiments.config.schema import DataConfig
from experiments.core.errors import UserError
from experiments.datasets.examples import Keyed, Skipped
from experiments.readers import tables
from experiments.readers.columns import WantedColumns
from experiments.tasks.file_formats import FileFormat, delimited
from experiments.tasks.text_labels.examples import ClassPrediction, Example, Gold
from experiments.tasks.text_labels.kinds import Kind


def cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def table(kind: Kind, with_gold: bool) -> FileFormat[ClassPrediction]:
    def rows(prediction: ClassPrediction) -> list[list[object]]:
        probabilities = [prediction["probabilities"][name] for name in kind.classes]
        gold = [cell(prediction.get("gold"))] if with_gold else []
        return [[prediction["id"], cell(prediction.get(kind.key)), *probabilities, *gold]]

    header = ["id", kind.key, *(f"probability_{name}" for name in kind.classes)]
    return delimited([*header, "gold"] if with_gold else header, rows)


def rows_of(path: str, headers: Sequence[str], data: DataConfig) -> list[tables.Row]:
    """A file of predictions has a header of its own, whatever the data's files lack."""
    columns = WantedColumns({"value": [*headers, "prediction"]}, {"id": ["id", "index"]})
    return list(tables.read(path, columns, dataclasses.replace(data, columns=None, escape=None)))


def with_gold(
    path: str, kind: Kind, data: DataConfig, gold: Iterable[Keyed[Example] | Skipped]
) -> list[ClassPrediction]:
    """The file's prediction for each labelled row of the gold."""

    def unescaped(text: str) -> str:
        return text if kind.labels.find(text) is not None else text.removeprefix("'")

    def answer(row: tables.Row) -> Gold:
        label = kind.parsed(row.cells["value"], row.where)
        return kind.gold([*map(unescaped, label)] if isinstance(label, list) else unescaped(label), row.where)

    examples = [row.example if isinstance(row, Keyed) else None for row in gold]
    ids = [example and example.id.removeprefix("'") for example in examples]
    pairs = zip(_matched(path, rows_of(path, [kind.key], data), ids), filter(None, examples), strict=True)
    paired = [{kind.key: answer(row), "gold": kind.gold_of(example)} for row, example in pairs]
    return [cast(ClassPrediction, pair) for pair in paired if pair["gold"] is not None]


def _matched(path: str, rows: Sequence[tables.Row], ids: Sequence[str | None]) -> list[tables.Row]:
    """A row for each of the gold's ids. None stands for a skipped row, which `mode=predict` answers too.

    Rows that share an id go in their order, and so do all rows if the file has no ids.
    """
    given = [str(row.cells.get("id", "")).removeprefix("'") for row in rows]
    wanted = Counter(name for name in ids if name is not None)
    # Where the gold's ids do not tell its rows apart, the file may have numbered them instead.
    is_numbered = len(wanted) < wanted.total() and not wanted.keys() <= set(given)
    if is_numbered or not any("id" in row.cells for row in rows):
        given, ids, wanted = [""] * len(rows), [name and "" for name in ids], Counter({"": wanted.total()})
    if len(rows) == len(ids) and all(ours in (None, theirs) for ours, theirs in zip(ids, given, strict=True)):
        return [row for row, name in zip(rows, ids, strict=True) if name is not None]
    by_id: dict[str, deque[tables.Row]] = defaultdict(deque)
    for name, row in zip(given, rows, strict=True):
        by_id[name].append(row)
    for name, count in wanted.items():
        if (answers := len(by_id[name])) != count:
            which = f" with the id {name!r}" if any(given) else ""
            raise UserError(f"{path} has {answers:,} predictions{which}, and the gold has {count:,}.")
    return [by_id[name].popleft() for name in ids if name is not None]
