"""Questions from SQuAD's nested JSON, or from any table with a row for each."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from experiments.config.schema import DataConfig
from experiments.core.errors import UserError
from experiments.core.json_values import Json, JsonObject
from experiments.datasets.examples import Split
from experiments.readers import json_records, literals, offsets, tables, text
from experiments.readers.columns import Columns

NOWHERE = -1  # the start of an answer that is not where the file says
ANYWHERE = -2  # that of one in a page, where the file does not say

COLUMNS = Columns(
    {"question": ["question"], "context": ["context"]},
    {
        "id": ["id"],
        "answers": ["answers", "answer", "answer_text", "answers.text"],
        "start": ["answer_start", "answers.answer_start"],
        "is_impossible": ["is_impossible"],
    },
    "A table of questions has the columns question, context and answers.",
    nested=["answers", "start"],
    verbatim=["context"],
)
# Where HTML may take the place of the context.
PAGE_COLUMNS = dataclasses.replace(
    COLUMNS,
    required={"question": ["question", "question_text"]},
    optional={"context": ["context"], "page": ["page"], **COLUMNS.optional},
    advice="A table of questions has the columns question, context or page, and answers.",
    verbatim=["context", "page"],
)
Answers = list[tuple[str, int | None]]  # as the file has them
Parsed = tuple[tables.Row, str, Answers | None]  # a row, its context and its answers


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[tuple[str, int]] | None  # text and first character; none in a test set
    where: str
    columns: Mapping[str, object] | None = None  # the whole row, where it is asked for
    is_html: bool = False  # of the context


def read(split: Split, data: DataConfig, columns: Columns = COLUMNS) -> Iterator[Question]:
    numbers = itertools.count()
    columns = dataclasses.replace(columns, keeps_all=split.keeps_columns)
    for path in split.files:
        parsed = functools.partial(_parsed, path, columns, split.is_test, data)
        counting = offsets.counting_of(path, data.offsets, functools.partial(_marked, parsed))
        for row, context, given in parsed():
            is_html = _is_html(row)
            locate = _located_in_html if is_html else _located
            answers = None if given is None else [locate(*each, context, counting) for each in given]
            name = str(row.cells.get("id", next(numbers)))
            question = str(row.cells["question"])
            yield Question(name, question, context, answers, row.where, row.whole, is_html)


def _is_html(row: tables.Row) -> bool:
    """Beside a context, a column `page` is likelier to hold a number."""
    return bool(row.cells.get("page") and not row.cells.get("context"))


def _parsed(path: str, columns: Columns, is_test: bool, data: DataConfig) -> Iterator[Parsed]:
    for row in _rows(path, columns, data):
        if row.cells.keys().isdisjoint(("context", "page")):
            raise UserError(f"{row.where}: there is no column context, for text, or page, for HTML.")
        context = row.cells["page"] if _is_html(row) else row.cells.get("context", "")
        if isinstance(row.cells["question"], list) or isinstance(context, list):
            raise UserError(
                f"{row.where}: the question or its context is a list. Join its parts into one string."
            )
        yield row, context, _answers(row.cells, context, row.where, is_test)


def _marked(parsed: Callable[[], Iterator[Parsed]]) -> Iterator[offsets.Marked]:
    for _, context, given in parsed():
        yield (
            context,
            [offsets.Span(start, None, answer) for answer, start in given or () if start is not None],
        )


def _located_in_html(answer: str, start: int | None, page: str, counting: str) -> tuple[str, int]:
    """Tags may stand within the answer, so it is matched with the text once the page is split."""
    if start is None or start < 0:
        return answer, ANYWHERE
    place = offsets.placed(page, offsets.Span(start, None, None), counting)
    return answer, place[0] if place else NOWHERE


def _located(answer: str, start: int | None, context: str, counting: str) -> tuple[str, int]:
    """Only an answer that comes without an offset is searched for."""
    if start is None or start < 0:
        pattern = r"\s+".join(map(re.escape, answer.split()))
        words = re.search(rf"(?<!\w){pattern}(?!\w)", context) or re.search(pattern, context)
        place = words.span() if words else None
    else:
        place = offsets.placed(context, offsets.Span(start, None, answer), counting)
    return (context[place[0] : place[1]], place[0]) if place else (answer, NOWHERE)


def _rows(path: str, columns: Columns, data: DataConfig) -> Iterator[tables.Row]:
    if text.suffix(path) not in tables.JSON:
        return tables.read(path, columns, data)
    records = json_records.read(path, data.encoding)
    return tables.rows_of_records((flat for each in records for flat in _flat(*each, path)), columns, path)


def _flat(where: str, record: JsonObject, path: str) -> Iterator[tuple[str, JsonObject]]:
    """An article has `paragraphs`, and a paragraph has a `context` and its `qas`."""
    if not isinstance(record, dict):
        raise UserError(f"{where}: each record must be a JSON object, with a key for each column.")
    key = next((key for key in ("paragraphs", "qas") if key in record), None)
    if key is None:
        yield (f"{where}, question {record['id']}" if "id" in record else where), record
        return
    if not isinstance(record[key], list) or not all(isinstance(item, dict) for item in record[key]):
        raise UserError(f"{where}: {key!r} must be a list of objects, as it is in SQuAD's files.")
    shared = {name: record[name] for name in ("title", "context", "page") if name in record}
    for inner in record[key]:
        yield from _flat(path if "id" in inner and key == "qas" else where, shared | inner, path)


def _answers(cells: dict[str, tables.Cell], context: str, where: str, is_test: bool) -> Answers | None:
    """None if the question is not labelled. Outside a test set, an empty cell means that it has no answer."""
    if str(cells.get("is_impossible")).lower() in ("true", "1"):
        return []
    if not (cell := str(cells.get("answers", ""))):
        return None if is_test or "answers" not in cells else []
    start = str(cells.get("start", ""))
    # An answer such as "(1990, 1991)" or "[1]" is a text, and the context then holds it.
    value = None if cell in context and cell != "[]" else literals.parse(cell)
    try:
        if isinstance(value, dict):
            value, starts = value["text"], value.get("answer_start")
        elif value and all(isinstance(item, dict) for item in value):
            value, starts = [each["text"] for each in value], [each.get("answer_start") for each in value]
        else:
            value, starts = cell if value is None else value, literals.parse(start) or start
        texts = _as_list(value)
        starts = _as_list(starts) if starts not in (None, "") else [None] * len(texts)
        return [
            (str(answer), None if offset is None else int(float(offset)))
            for answer, offset in zip(texts, starts, strict=bool(texts))
            if str(answer).strip()
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{where}: cannot read the answers {cell[:60]}. "
            "Each needs a text and a whole number as its answer_start."
        ) from error


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
