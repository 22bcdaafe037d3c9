"""What must be known of every row before any is held out: its label, its text, its group and its time."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypedDict

import numpy as np

from experiments.core.errors import UserError, listing
from experiments.datasets.examples import digest_of
from experiments.datasets.splitter import Splitter, groups_of, numbered
from experiments.readers.columns import folded
from experiments.tasks.protocols import AnyReader


class Survey(TypedDict):
    """A list for each, with an item for each usable example."""

    strata: list[str]
    digests: list[int]  # of the texts, as features have them
    texts: list[int]  # the same, but equal for texts that differ only in letter case and spacing
    groups: list[str]  # empty without `data.group`
    times: list[float]  # empty without `data.time`


def survey_of(reader: AnyReader, examples: Iterable[Any], with_columns: bool) -> Survey:
    data = reader.config.data
    found: Survey = {"strata": [], "digests": [], "texts": [], "groups": [], "times": []}
    for example in examples:
        text = reader.text_of(example)
        found["strata"].append(reader.stratum(example))
        found["digests"].append(digest_of(text))
        found["texts"].append(digest_of(folded(text)))
        if with_columns:
            where = getattr(example, "where", "The training data")
            columns = reader.columns_of(example)
            if data.group:
                found["groups"].append(_cell(columns, "data.group", data.group, where))
            if data.time:
                found["times"].append(_time(_cell(columns, "data.time", data.time, where), where))
    return found


def _cell(columns: Mapping[str, object], key: str, name: str, where: str) -> str:
    for header, value in columns.items():
        if header == name or (name not in columns and folded(header) == folded(name)):
            return folded(str(value))
    known = f"The columns are {listing(columns)}." if columns else "This format has none: use a table."
    raise UserError(f"{where}: there is no column {name!r} for {key}. {known}")


def _time(cell: str, where: str) -> float:
    try:
        number = float(cell)
        if math.isfinite(number):
            return number
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(cell.upper())
    except ValueError as error:
        raise UserError(
            f"{where}: the time {cell[:40]!r} is neither a number nor a date such as 2024-03-01 or "
            "2024-03-01 14:30. Other orders of day and month are ambiguous, so save the column in that one."
        ) from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def splitter_of(reader: AnyReader, survey: Survey, by_row: bool) -> Splitter:
    """`by_row` is how releases before format 3 held rows out, which their runs keep."""
    strata = list(map(cache(reader.same_stratum), survey["strata"]))
    times = np.array(survey["times"]) if survey["times"] else None
    can_part_texts = len(set(survey["texts"])) > 1  # if not, the score's account says what that leads to
    columns: list[Sequence[Any]] = [survey["texts"] if can_part_texts and not by_row else [0] * len(strata)]
    if not by_row and strata and reader.labels_in(survey["strata"][0]) is not None:
        strata = _by_rarest_label([labels or [] for labels in map(cache(reader.labels_in), survey["strata"])])
    return Splitter(numbered(strata), groups_of(*columns, *filter(None, [survey["groups"]])), times)


def _by_rarest_label(rows: Sequence[Sequence[str]]) -> list[str]:
    """Most combinations of labels are too rare to be strata, and would never be held out."""
    counts = Counter(label for row in rows for label in row)
    return [
        f"{min(row, key=lambda label: (counts[label], label), default='')}\0{len(row) > 1}" for row in rows
    ]
