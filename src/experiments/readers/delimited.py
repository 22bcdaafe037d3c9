"""CSV and TSV: finds the header, the delimiter, and whether quotes enclose fields."""

import csv
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from experiments.config.schema import DataConfig
from experiments.core.console import log
from experiments.core.errors import UserError, listing, setting
from experiments.readers import text
from experiments.readers.columns import WantedColumns

DELIMITERS = ("\t", ",", ";", "|")
RARE_DELIMITERS = ("@", "::")  # that a message suggests for `data.delimiter`
NO_DELIMITER = "\x1f"  # for a lone column, whose commas are text
MAX_TITLE_LINES = 50

csv.field_size_limit(text.MAX_RECORD_CHARACTERS)


@dataclass(frozen=True)
class TableLayout:
    header: Sequence[str]
    delimiter: str
    lines_above_data: int
    is_padded: bool = True  # whether a space after the delimiter belongs to it
    text_at: int | None = None  # where nothing is quoted, the column that may hold the delimiter itself


def read(
    path: str, columns: WantedColumns, data: DataConfig
) -> tuple[TableLayout, Iterator[tuple[int, list[str]]]]:
    """The layout, and each record with the number of its first line."""
    layout = _find_layout(path, columns, data)

    def body() -> Iterator[str]:
        return itertools.islice(text.lines(path, data.encoding, newline=""), layout.lines_above_data, None)

    if layout.text_at is not None:
        return layout, _parted(body(), layout, path)
    if columns.verbatim:  # then a text's first spaces count, unless the file pads all of its cells
        first = next(
            itertools.islice(text.lines(path, data.encoding), max(0, layout.lines_above_data - 1), None), ""
        )
        layout = dataclasses.replace(
            layout, is_padded=bool(layout.lines_above_data) and f"{layout.delimiter} " in first
        )
    quoted = data.quoted
    if quoted is None:
        quoted = layout.delimiter != "\t" or bool(data.escape) or _tabs_are_quoted(body(), layout, path)
    return layout, _records(body(), layout, path, quoted, "\\" if data.escape else None)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_layout(path: str, columns: WantedColumns, data: DataConfig) -> TableLayout:
    top = list(itertools.islice(text.lines(path, data.encoding), MAX_TITLE_LINES))
    if any("\0" in line for line in top[:1]):  # UTF-16 without a byte-order mark decodes, to nonsense
        raise text.undecodable(f"{path}, line 1", data.encoding)
    readings = [
        TableLayout(_cells(line, delimiter), delimiter, number)
        for number, line in enumerate(top, 1)
        for delimiter in DELIMITERS
    ]
    fitting = [layout for layout in readings if not columns.missing_from(layout.header)]
    # A run's data.columns also reach the files that it predicts on, and those may have a header after all.
    if data.delimiter and not fitting:
        names = data.columns or [own[0] for own in columns.required.values()]
        return _parted_layout(names, " " if data.delimiter == "space" else data.delimiter, columns)
    if data.columns and not any(layout.lines_above_data == 1 for layout in fitting):
        return _layout_without_header(top, data.columns, columns, path)
    if fitting:
        on_first_line = [each for each in fitting if each.lines_above_data == fitting[0].lines_above_data]
        layout = max(on_first_line, key=lambda each: len(each.header))
        if len(layout.header) == 1 and text.suffix(path) == ".csv":
            return TableLayout(layout.header, NO_DELIMITER, layout.lines_above_data)
        return layout
    for layout in readings if columns.headerless else ():
        # A title that a spreadsheet saved has as many cells as a row, but only one is filled.
        if len(layout.header) == len(columns.headerless) and sum(map(bool, layout.header)) > 1:
            return TableLayout(columns.headerless, layout.delimiter, layout.lines_above_data - 1)
    raise _no_header(top, readings, columns, path)


def check_given_columns(names: Sequence[str], columns: WantedColumns) -> None:
    if missing := columns.missing_from(names):
        raise UserError(
            f"data.columns=[{','.join(names)}] lacks {listing(missing)}. {columns.advice}".strip()
        )


def other_width(path: str, width: int, names: Sequence[str]) -> UserError:
    return UserError(
        f"{path} has {width} column(s), and data.columns=[{','.join(names)}] names {len(names)}. "
        "Name every column in order, also those that are not used."
    )


def _layout_without_header(
    top: Sequence[str], names: Sequence[str], columns: WantedColumns, path: str
) -> TableLayout:
    """The delimiter is the first one that gives most rows a cell for each name."""
    check_given_columns(names, columns)
    is_csv, has_tabs = text.suffix(path) == ".csv", any("\t" in line for line in top)
    if len(names) == 1:
        return TableLayout(names, NO_DELIMITER if is_csv else "\t", 0)

    def usual_width(delimiter: str) -> int:
        records = (line.rstrip("\n").split("\t") for line in top)
        if delimiter != "\t":
            records = (record for record in csv.reader(top, delimiter=delimiter, skipinitialspace=True))
        widths = Counter(
            len(names) if len(record) > len(names) and not "".join(record[len(names) :]) else len(record)
            for record in records
            if "".join(record).strip()
        )
        return max(widths, key=lambda width: (widths[width], width == len(names)), default=len(names))

    # In a tab-separated file without tabs, commas are text unless a label is wanted as well.
    tried = DELIMITERS if is_csv or (not has_tabs and "label" in columns.required) else "\t"
    widths = {delimiter: usual_width(delimiter) for delimiter in tried}
    # Commas that spaces follow are punctuation, if another mark also divides the rows.
    is_spaced = 2 * sum(line.count(",") == line.count(", ") for line in top) > len(top)
    if is_spaced and any(width > 1 for delimiter, width in widths.items() if delimiter != ","):
        widths.pop(",", None)
    texts_only = [name for name in names if len(columns.missing_from([name])) < len(columns.required)]
    is_label_first = (
        len(names) == 2
        and texts_only[-1:] == [names[1]]
        and max(widths.values()) == 1
        and "text" in columns.required
    )
    if is_label_first and ("label" in columns.required or text.suffix(path) not in (".csv", ".tsv", ".txt")):
        return _parted_layout(names, " ", columns)
    if is_label_first and text.suffix(path) == ".txt":
        log.warning(
            "%s is read as a text on each line. If its lines start with labels, add data.delimiter=space",
            path,
        )
    for header in (names, texts_only):
        for delimiter, width in widths.items():
            if width == len(header) and (header is names or width == max(widths.values())):
                return TableLayout(header, NO_DELIMITER if width == 1 and is_csv else delimiter, 0)
    raise other_width(path, max(widths.values()), names)


def _parted_layout(names: Sequence[str], delimiter: str, columns: WantedColumns) -> TableLayout:
    check_given_columns(names, columns)
    return TableLayout(
        names, delimiter, 0, text_at=next(iter(columns.positions(names, "data.columns").values()))
    )


def _parted(lines: Iterable[str], layout: TableLayout, path: str) -> Iterator[tuple[int, list[str]]]:
    assert layout.text_at is not None
    for number, line in enumerate(lines, 1):
        *before, rest = line.rstrip("\r\n").split(layout.delimiter, layout.text_at)
        record = [*before, *rest.rsplit(layout.delimiter, len(layout.header) - 1 - layout.text_at)]
        if line.strip() and len(record) < len(layout.header):
            raise other_width(f"{path}, line {number},", len(record), layout.header)
        yield number, record


def _no_header(
    top: Sequence[str], readings: Sequence[TableLayout], columns: WantedColumns, path: str
) -> UserError:
    """A delimiter counts only if it gives most lines the same number of cells."""

    @functools.cache
    def usual_width(delimiter: str) -> int:
        widths = Counter(len(_cells(line, delimiter)) for line in top if line.strip())
        return max(widths, key=widths.__getitem__, default=0)

    def likelihood(layout: TableLayout) -> tuple[int, bool, bool, int, int]:
        filled = sum(bool(cell.strip()) for cell in layout.header)
        is_usual = len(layout.header) == usual_width(layout.delimiter)
        return (
            -len(columns.missing_from(layout.header)),
            is_usual,
            filled > 1,
            -layout.lines_above_data,
            filled,
        )

    best = max(readings, key=likelihood, default=TableLayout([], ",", 1))
    rows = [_cells(line, best.delimiter) for line in top[best.lines_above_data :]]
    where = f"{path}, line {best.lines_above_data}"
    marks = [mark for mark in RARE_DELIMITERS if all(mark in line for line in top if line.strip())]
    if len(best.header) == 1 and marks and rows:
        parts = [line.strip().rsplit(marks[0], 1) for line in top]
        error = columns.not_found(parts[0], where, parts[1:], may_lack_header=True)
        return UserError(f"{error} {setting('data.delimiter', marks[0])}")
    return columns.not_found(best.header, where, rows, may_lack_header=True)


def _tabs_are_quoted(lines: Iterable[str], layout: TableLayout, path: str) -> bool:
    """Spreadsheets quote tab-separated fields; GLUE and most scripts leave quotes as plain text."""
    pending: list[str] = []

    def remembering() -> Iterator[str]:
        for line in lines:
            pending.append(line)
            yield line

    reader = csv.reader(remembering(), delimiter="\t", strict=True)
    quotes_are_needed = quotes_are_bare = False
    doubtful_line = None
    try:
        for record in reader:
            if len(pending) > 1 and all(line.count("\t") == len(layout.header) - 1 for line in pending):
                doubtful_line = doubtful_line or layout.lines_above_data + reader.line_num - len(pending) + 1
            elif len(pending) > 1 or (record and pending[0].count("\t") >= len(record)):
                quotes_are_needed = True
            elif '"' in pending[0]:
                quotes_are_bare |= any('"' in cell and cell[0] != '"' for cell in pending[0].split("\t"))
            pending.clear()
    except csv.Error:
        return False
    if doubtful_line and not (quotes_are_needed or quotes_are_bare):
        raise UserError(
            f"{path}, line {doubtful_line}: a quote here either encloses several lines or is plain text. "
            "Say which, with data.quoted=true or data.quoted=false."
        )
    return quotes_are_needed or not quotes_are_bare


def _records(
    lines: Iterable[str], layout: TableLayout, path: str, quoted: bool, escape: str | None
) -> Iterator[tuple[int, list[str]]]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    last_line = ""
    reader = csv.reader(
        (last_line := each for each in lines),
        delimiter=layout.delimiter,
        escapechar=escape,
        quoting=quoting,
        strict=True,
        skipinitialspace=layout.is_padded,
    )
    line = layout.lines_above_data + 1
    try:
        for record in reader:
            if any(cell.strip() for cell in record[len(layout.header) :]):
                if quoted and not escape and '\\"' in last_line:
                    raise _escaped_quote(path, line)
                raise UserError(
                    f"{path}, line {line}: {len(record)} fields, "
                    f"but {'the header' if layout.lines_above_data else 'data.columns'} "
                    f"has {len(layout.header)}. "
                    f"A text that holds {layout.delimiter!r} must be in double quotes."
                )
            yield line, record
            line = layout.lines_above_data + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise text.too_long(f"{path}, line {line}") from error
        if not escape and '\\"' in last_line:
            raise _escaped_quote(path, line) from error
        raise UserError(
            f"{path}, line {line}: a double quote is not closed where it should be ({error}). "
            "Double the quotes inside a quoted text, or pass data.quoted=false if no text is quoted."
        ) from error


def _escaped_quote(path: str, line: int) -> UserError:
    return UserError(
        f'{path}, line {line}: a quote is escaped with a backslash (\\"), as Spark writes it. '
        "Add data.escape=backslash to read that."
    )
