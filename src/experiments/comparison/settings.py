"""Groups scores into settings by their runs' identities, and finds the keys that tell the settings apart."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from experiments.comparison.frame import Cell
from experiments.comparison.scores import Score
from experiments.core import storage
from experiments.core.json_values import Json, JsonObject
from experiments.reports.records import Record

SHORT = 6  # characters of a fingerprint


def by_setting(scores: Sequence[Score]) -> list[Cell]:
    """A cell for the runs that differ only in their seeds."""
    groups: dict[str, list[Score]] = defaultdict(list)
    for score in scores:
        terms = score.records[0].terms.items()
        groups[repr(sorted(term for term in terms if term[0] != "seed" and term[1] is not None))].append(
            score
        )
    columns = _telling_columns([group[0].records[0] for group in groups.values()])
    settings = [{key: values[index] for key, values in columns.items()} for index in range(len(groups))]
    pairs = zip(groups.values(), settings, strict=True)
    return [Cell(name_of(shown) or "the only setting", group, shown) for group, shown in pairs]


def _telling_columns(records: Sequence[Record]) -> dict[str, list[Json]]:
    """What was typed, the files that were edited, and whatever else it takes to tell all of these apart."""

    def kinds(columns: Iterable[list[Json]]) -> int:
        return len(set(map(repr, zip(*columns, strict=True))))

    typed = {"model", "optimizer.lr"}.union(*(record.typed for record in records))
    typed -= {"seed", "data.fold", "trainer.prune_below"}  # a search types the last, for each trial anew
    configs = _differing([record.config for record in records])
    shown = {key: values for key, values in configs.items() if key in typed}
    for path, contents in _differing([record.identity.files for record in records]).items():
        if len(set(contents) - {None}) > 1:
            shown[f"content of {storage.name(path)}"] = [content and content[:SHORT] for content in contents]
    groups = {key: values for key, values in configs.items() if "." not in key}
    for key, values in (groups | _differing([record.terms for record in records])).items():
        if key != "seed" and kinds([*shown.values(), values]) > max(1, kinds(shown.values())):
            is_fingerprint = not any(key in record.config for record in records)
            shown[key] = [value and value[:SHORT] for value in values] if is_fingerprint else values
    return shown


def _differing(mappings: Sequence[JsonObject]) -> dict[str, list[Json]]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    columns = {key: [mapping.get(key) for mapping in mappings] for key in keys}
    return {key: values for key, values in columns.items() if values.count(values[0]) < len(values)}


def value_text(value: Json) -> str:
    if isinstance(value, list):
        return ",".join(map(value_text, value))
    text = "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return text.removeprefix(f"{os.getcwd()}/")


def name_of(values: JsonObject) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in values.items())
