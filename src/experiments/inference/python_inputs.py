"""What `TrainedModel.predict` takes: strings, tuples, dicts, and pandas' Series and DataFrames."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from experiments.core.errors import UserError
from experiments.readers.columns import Columns
from experiments.tasks.text_labels.rows import joined

Input = str | Sequence[str] | Mapping[str, object]
KINDS = "a list of strings, tuples or dicts, a Series or a DataFrame"


class Texts(NamedTuple):
    texts: list[str]
    id: str | None  # if the input has one of its own
    columns: Mapping[str, object]  # all that it has, by name


def read(
    inputs: Iterable[Input], names: Sequence[Sequence[str]], id_name: str, parts: Sequence[str] = ()
) -> list[Texts]:
    """`names` has, for each text that the model takes, the keys under which a dict may hold it.

    The first may instead be in several `parts`.
    """
    columns = Columns({str(index): own for index, own in enumerate(names)}, {"id": [id_name]})
    # Iterating over a DataFrame would give its columns' names.
    if hasattr(inputs, "columns") and hasattr(inputs, "itertuples"):
        header = list(map(str, inputs.columns))
        columns.positions(header, "The DataFrame")  # refuses two columns of one name
        inputs = (dict(zip(header, row, strict=True)) for row in inputs.itertuples(index=False))
    if isinstance(inputs, str | Mapping):
        raise UserError(f"predict takes {KINDS}. Put a single {type(inputs).__name__} in brackets.")
    if isinstance(inputs, bytes | Set) or not isinstance(inputs, Iterable):
        raise UserError(f"predict takes {KINDS}, and got a {type(inputs).__name__}.")
    return [_texts(each, columns, parts, f"Input {index}") for index, each in enumerate(inputs)]


def _texts(given: object, columns: Columns, parts: Sequence[str], where: str) -> Texts:
    own_id, whole = None, None
    if isinstance(given, Mapping):
        header, values = list(map(str, given)), list(given.values())
        whole = dict(zip(header, values, strict=True))
        several = Columns({name: [name] for name in parts})
        if parts and (columns.missing_from(header) or not several.missing_from(header)):
            if several.missing_from(header):
                raise several.not_found(header or ["none"], where)
            own = [values[index] for index in several.positions(header, where).values()]
            record = whole | {"text": joined(["" if _is_missing(each) else str(each) for each in own])}
            header, values = list(record), list(record.values())
        if columns.missing_from(header):
            raise columns.not_found(header or ["none"], where)
        found = {role: values[index] for role, index in columns.positions(header, where).items()}
        # Of several columns that may hold a text, such as a context and a page, a row fills one.
        filled = [
            name if isinstance(value, str) and value else ""
            for name, value in zip(header, values, strict=True)
        ]
        found |= {
            role: values[index] for role, index in columns.positions(filled, where).items() if role != "id"
        }
        if "id" in found:
            own_id = "" if _is_missing(found["id"]) else str(found["id"])
        texts = [found[role] for role in columns.required]
    else:
        texts = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
    for text in texts:
        if not isinstance(text, str):
            what = f"a missing value ({text})" if _is_missing(text) else f"a {type(text).__name__}"
            raise UserError(f"{where} has {what} where a text is expected. Remove it, or make it a string.")
    return Texts(
        texts,
        own_id,
        whole or {names[0]: text for names, text in zip(columns.required.values(), texts, strict=False)},
    )


def _is_missing(value: object) -> bool:
    return str(value) in ("None", "nan", "<NA>", "NaT") and not isinstance(value, str)
