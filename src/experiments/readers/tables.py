"""Reads a table in any supported format as rows of text. No cell is ever given a type."""

import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from experiments.config.schema import DataConfig
from experiments.core import storage
from experiments.core.errors import UserError, listing, setting
from experiments.core.json_values import Json, JsonObject
from experiments.readers import delimited, fasttext, json_records, text, workbook_limits
from experiments.readers.columns import WantedColumns

Cell = str | list[str]  # a list only where the format has lists; empty if there is no value


class Row(NamedTuple):
    where: str  # file and line, for messages
    cells: dict[str, Any]  # by the task's names for its columns. Each is a `Cell` until a reader parses it
    whole: dict[str, object] | None = (
        None  # by the file's own headers, if `WantedColumns.keeps_all` asks for it
    )


def _row(
    where: str,
    cells: dict[str, Cell],
    columns: WantedColumns,
    header: Iterable[str],
    values: Iterable[object],
) -> Row:
    if not columns.keeps_all:
        return Row(where, cells)
    whole: dict[str, object] = {}
    for number, (name, value) in enumerate(itertools.zip_longest(header, values), 1):
        if name or value not in (None, ""):
            is_plain = isinstance(value, str | list | dict)
            whole[name if name and name not in whole else f"column_{number}"] = (
                value if is_plain else _cell(value if not isinstance(value, bytes) else value.hex(), where)
            )
    return Row(where, cells, whole)


def read(path: str, columns: WantedColumns, data: DataConfig, member: str = "") -> Iterator[Row]:
    """The rows below the header. Blank ones are left out, unless they are a lone column's empty cells.

    `member` has the keys to read, with commas between, if a JSON file holds several splits.
    """
    if "text" in columns.required and not data.columns and fasttext.is_fasttext(path, data.encoding):
        return _fasttext_rows(path, columns, data)
    if text.suffix(path) in JSON:
        records = json_records.read(path, data.encoding, member)
        return rows_of_records((_named(*each, data.columns, columns) for each in records), columns, path)
    if text.suffix(path) in READERS:
        return READERS[text.suffix(path)](path, columns, data)
    with text.open_unzipped(path) as file:
        if b"\0" in file.read(4096) and not data.encoding.lower().startswith("utf-16"):
            raise UserError(
                f"{path}: cannot tell the format from the name. Tables end in {', '.join(READERS)}."
            )
    return _delimited_rows(path, columns, data)


def _named(
    where: str, record: Json, given: Sequence[str] | None, columns: WantedColumns
) -> tuple[str, JsonObject]:
    """A row may be a list, as in `["a text", "its label"]`, or spaCy's `["a text", {"entities": []}]`."""
    if isinstance(record, dict):
        return where, record
    if len(record) == 2 and isinstance(record[0], str) and isinstance(record[1], dict):
        return where, {"text": record[0], **record[1]}
    names = given or [own[0] for own in columns.required.values()]
    if not given and len(record) > len(names):
        names = [*names, *(columns.optional[role][0] for role in columns.trailing)]
    if len(record) != len(names) and not (len(names) == 1 and len(record) == 2):
        raise columns.not_found(list(map(str, record)), where, [record], may_lack_header=True)
    return where, dict(zip(names, record, strict=False))


def _cell_of(role: str, columns: WantedColumns, value: object, where: str) -> Cell:
    if role in columns.nested and isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    cell = _cell(value, where)
    return value if role in columns.verbatim and isinstance(value, str) and cell else cell


def _cell(value: object, where: str) -> Cell:
    if isinstance(value, str):
        if len(value) > text.MAX_RECORD_CHARACTERS:
            raise text.too_long(where)
        return text.trimmed(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return [str(_cell(item, where)) for item in value]
    if isinstance(value, list | dict | bytes):
        raise UserError(f"{where}: a cell holds {str(value)[:60]}, where plain text is expected.")
    return str(value)


def _grid_rows(
    records: Iterable[tuple[int, Sequence[object]]],
    header: Sequence[str],
    columns: WantedColumns,
    place: str,
    at: int,
) -> Iterator[Row]:
    positions = columns.positions(header, f"{place} {at}")
    blanks: list[Row] = []
    for row_number, (number, record) in enumerate(records, at + 1):
        # After a cell with a line break, an editor and a spreadsheet count differently.
        where = f"{place} {number}" + f" (row {row_number} in a spreadsheet)" * (row_number != number)
        cells = {
            role: _cell_of(role, columns, record[index], where) if index < len(record) else ""
            for role, index in positions.items()
        }
        if any(cells.values()) or any(str(value).strip() for value in record):
            if len(header) == 1 or list(record) != list(header):  # files joined by `cat` repeat theirs
                yield from blanks
                yield _row(where, cells, columns, header, record)
            blanks.clear()
        elif len(header) == 1:
            blanks.append(Row(where, cells))


def _delimited_rows(path: str, columns: WantedColumns, data: DataConfig) -> Iterator[Row]:
    layout, records = delimited.read(path, columns, data)
    return _grid_rows(records, layout.header, columns, f"{path}, line", layout.lines_above_data)


def _fasttext_rows(path: str, columns: WantedColumns, data: DataConfig) -> Iterator[Row]:
    if others := columns.required.keys() - {"text", "label"}:
        names = listing(columns.required[role][0] for role in sorted(others))
        raise UserError(f"{path}: fastText's format has only a text and its labels, and no {names}.")
    is_labelled = "label" in {**columns.required, **columns.optional}
    for number, content, labels in fasttext.read(path, data.encoding):
        yield Row(f"{path}, line {number}", {"text": content, "label": (labels or "") if is_labelled else ""})


def _workbook_rows(path: str, columns: WantedColumns, data: DataConfig) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        content = io.BytesIO(text.whole_bytes(path))
        workbook_limits.check(path, content, data.sheet)
        workbook = CalamineWorkbook.from_filelike(content)
        names = [name for name in workbook.sheet_names if data.sheet in (None, name)]
        sheets = {name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (CalamineError, *text.DAMAGED_GZIP) as error:
        raise UserError(f"{path}: cannot be read as a workbook ({error}). Save it again.") from error
    if not sheets:
        raise UserError(f"{path}: no sheet is called {data.sheet!r}, only {listing(workbook.sheet_names)}.")
    tops = [
        (name, number, [str(_cell(value, path)) for value in row])
        for name, rows in sheets.items()
        for number, row in enumerate(rows[: delimited.MAX_TITLE_LINES], 1)
    ]
    fitting = [top for top in tops if not columns.missing_from(top[2])]
    if data.columns and not fitting:
        delimited.check_given_columns(data.columns, columns)
        fitting = [(name, 0, _over(rows, data.columns, path)) for name, rows in sheets.items() if rows]
    if not fitting:
        name, number, header = max(tops, key=lambda top: sum(map(bool, top[2])), default=(names[0], 1, []))
        grid = sheets[name][number - 1 :][:50]
        used = [at for at in range(len(header)) if any(row[at] != "" for row in grid)] or [0]
        filled = slice(used[0], used[-1] + 1)
        below = [row[filled] for row in grid[1:]]
        where = f"{path}, sheet {name!r}, row {number}"
        raise columns.not_found(header[filled], where, below, may_lack_header=True)
    if len(candidates := dict.fromkeys(name for name, _, _ in fitting)) > 1:
        raise UserError(
            f"{path}: the sheets {listing(candidates)} all fit. Choose one, "
            f"as with {setting('data.sheet', fitting[0][0])}"
        )
    name, number, header = fitting[0]
    records = enumerate(sheets[name][number:], number + 1)
    return _grid_rows(records, header, columns, f"{path}, sheet {name!r}, row", number)


def _over(rows: Sequence[Sequence[object]], names: Sequence[str], path: str) -> list[str]:
    """`names` as the header of a sheet, whose table need not start in its first column."""
    filled = [index for index in range(len(rows[0])) if any(row[index] != "" for row in rows)] or [0]
    if filled[-1] - filled[0] >= len(names):
        raise delimited.other_width(path, filled[-1] - filled[0] + 1, names)
    return [""] * filled[0] + list(names)


@contextmanager
def _parquet(path: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with text.open_unzipped(path) as file:
            yield parquet.ParquetFile(file)
    except (pyarrow.ArrowException, *text.DAMAGED_GZIP) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error}).") from error


def parquet_records(path: str, fields: Sequence[str] | None, batch_size: int = 4096) -> Iterator[JsonObject]:
    """Each row's values. `fields` may name nested ones, and those that the file lacks are left out."""
    with _parquet(path) as table:
        for batch in table.iter_batches(batch_size, columns=fields):
            yield from batch.to_pylist()


def parquet_header(path: str) -> list[str]:
    with _parquet(path) as table:
        return list(table.schema_arrow.names)


def _parquet_rows(path: str, columns: WantedColumns, _: DataConfig) -> Iterator[Row]:
    header = parquet_header(path)
    if columns.missing_from(header):
        first = itertools.islice(parquet_records(path, None, 50), 50)
        raise columns.not_found(header, path, [list(record.values()) for record in first])
    names = {role: header[index] for role, index in columns.positions(header, path).items()}
    records = parquet_records(path, None if columns.keeps_all else sorted(set(names.values())))
    for number, record in enumerate(records, 1):
        where = f"{path}, row {number}"
        cells = {role: _cell_of(role, columns, record[name], where) for role, name in names.items()}
        yield _row(where, cells, columns, record, record.values())


def rows_of_records(
    records: Iterable[tuple[str, JsonObject]], columns: WantedColumns, path: str
) -> Iterator[Row]:
    known: dict[tuple[str, ...], dict[str, int]] = {}
    first = path
    sample: list[JsonObject] = []
    for count, (where, record) in enumerate(records):
        first = first if count else where
        sample += [record] * (count < 50)
        keys, values = tuple(record), list(record.values())
        if keys not in known:
            known[keys] = columns.positions(keys, where)
        cells = {role: _cell_of(role, columns, values[index], where) for role, index in known[keys].items()}
        try:
            "".join(
                itertools.chain.from_iterable([c] if isinstance(c, str) else c for c in cells.values())
            ).encode()
        except UnicodeEncodeError as error:
            raise UserError(f"{where}: a \\u escape is half of a character. Mend or remove it.") from error
        yield _row(where, dict.fromkeys(columns.required, "") | cells, columns, keys, values)
    seen = list(dict.fromkeys(itertools.chain.from_iterable(known)))
    if columns.missing_from(seen):
        raise columns.not_found(seen, first, [[each.get(key, "") for key in seen] for each in sample])


DELIMITED = (".csv", ".tsv", ".tab", ".txt")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
READERS: dict[str, Callable[[str, WantedColumns, DataConfig], Iterator[Row]]] = {
    **dict.fromkeys(DELIMITED, _delimited_rows),
    **dict.fromkeys(JSON, read),
    **dict.fromkeys(WORKBOOKS, _workbook_rows),
    ".parquet": _parquet_rows,
}


def has_column(path: str, columns: WantedColumns, data: DataConfig, role: str, member: str = "") -> bool:
    """Only in JSON can a later row have a column that the first one lacks."""
    rows = read(path, columns, data, member) if is_table(path) else iter(())
    return any(role in row.cells for row in itertools.islice(rows, None if text.suffix(path) in JSON else 1))


def is_table(path: str) -> bool:
    return text.suffix(path) in READERS and not storage.is_folder(path)


def class_names(path: str, column: Sequence[str]) -> list[str] | None:
    """Those that the Hub's Parquet files give to the numbers in a column of tags."""
    if text.suffix(path) != ".parquet":
        return None
    with suppress(KeyError, TypeError, ValueError, StopIteration), _parquet(path) as table:
        features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return list(next(features[name] for name in column if name in features)["feature"]["names"])
    return None
