"""A table with words and tags or a text and spans on each row, or with one word on each."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from experiments.config.schema import DataConfig
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.readers import literals, offsets, overview, tables, verdicts
from experiments.readers.columns import WantedColumns
from experiments.readers.tables import Row
from experiments.tasks.ner import documents
from experiments.tasks.ner.documents import MarkedEntity

SAMPLED_ROWS = 50


def _are_words(listed: object) -> bool:
    return isinstance(listed, list) and bool(listed) and all(isinstance(each, str) for each in listed)


@dataclass(frozen=True)
class EntityTable:
    path: str
    split: Split
    columns: WantedColumns
    data: DataConfig
    tag_of: Callable[[str, str], str]

    def _rows(self) -> Iterator[Row]:
        return tables.read(self.path, self.columns, self.data, self.split.member)

    def of_rows(self) -> Iterator[Row | Skipped]:
        self._refuse_a_word_on_each_row()
        counting = offsets.counting_of(self.path, self.data.offsets, self._marked)
        for row in self._rows():
            is_rejected = verdicts.is_rejected(row)
            if is_rejected and not self.split.is_test:
                yield Skipped(verdicts.REJECTED, row.where)
                continue
            given, marks = self._text_and_marks(row)
            cells = {"text": given, "tags": None if is_rejected else marks, "counting": counting}
            if given != row.cells.get("text"):  # made of words, so that the offsets are our own
                del cells["counting"]
            yield Row(row.where, cells | ({"id": name} if (name := row.cells.get("id")) else {}), row.whole)

    def _marked(self) -> Iterator[offsets.Marked]:
        for row in self._rows() if self.split.labelled else ():
            if entities := self._entities(row):
                yield str(row.cells.get("text", "")), [each.span for each in entities]

    @functools.cached_property
    def _has_spans(self) -> bool:
        return any(self._marked())

    def _entities(self, row: Row) -> list[MarkedEntity] | None:
        """None unless the row has spans, or was annotated and has nothing at all."""
        if not self.split.labelled or verdicts.is_rejected(row):
            return None
        if not (marks := str(row.cells.get("tags", ""))):
            return [] if verdicts.is_annotated(row) else None
        listed = literals.parse(marks)
        if isinstance(listed, dict):
            listed = listed["entities"] if "entities" in listed else documents.spans_in(listed)
        if listed is None or not all(isinstance(each, dict | list | tuple) for each in listed):
            return None
        return [documents.entity_of(each, row.where) for each in listed]

    def _text_and_marks(
        self, row: Row
    ) -> tuple[str, list[MarkedEntity] | None] | tuple[list[str], list[str] | None]:
        raw, content, marks = (str(row.cells.get(role, "")) for role in ("text", "tokens", "tags"))
        entities = self._entities(row)
        listed = literals.parse((content or raw).strip()) if content or marks else None
        has_text = "text" in row.cells and (bool(content) or not _are_words(listed))
        if entities is not None and has_text:
            return raw, entities
        # Beside a text, a number under `tokens` only counts them, and Prodigy's objects only repeat it.
        is_of_use = not content.isdigit() and not any(isinstance(each, dict) for each in listed or ())
        if not marks and "text" in row.cells and not (content and is_of_use):
            return raw, None
        words = (content or raw).split()
        if isinstance(listed, list):
            words = [str(each.get("text", "") if isinstance(each, dict) else each) for each in listed]
        if entities is not None and self._has_spans:
            return documents.in_characters(words, entities, self.data.offsets == offsets.INCLUSIVE, row.where)
        given = literals.parse(marks)
        tags = [
            self.tag_of(str(tag), row.where) for tag in (given if isinstance(given, list) else marks.split())
        ]
        return words, tags if marks else None

    def of_words(self) -> Iterator[Row]:
        """The sentence's column may be filled for its first word alone."""
        sentence: list[Row] = []
        for row in self._rows():
            if sentence and row.cells["sentence"] not in ("", sentence[0].cells["sentence"]):
                yield self._of_sentence(sentence)
                sentence = []
            sentence.append(row)
        if sentence:
            yield self._of_sentence(sentence)

    def _of_sentence(self, rows: list[Row]) -> Row:
        is_tagged = any(row.cells.get("tags") for row in rows)
        tags = [self.tag_of(str(row.cells["tags"]), row.where) for row in rows] if is_tagged else None
        words = [str(row.cells["input"]).strip() for row in rows]
        where, first, whole = rows[0]
        name = {"id": first["sentence"]} if first["sentence"] else {}
        return Row(where, {"text": words, "tags": tags, **name}, whole)

    def _refuse_a_word_on_each_row(self) -> None:
        """It would pass for sentences of one word."""
        whole = dataclasses.replace(self, columns=dataclasses.replace(self.columns, keeps_all=True))
        rows = list(itertools.islice(whole._rows(), SAMPLED_ROWS))
        cells = [str(row.cells.get(role, "")) for row in rows for role in ("input", "tags")]
        has_inside = any(str(row.cells.get("tags")) == "O" for row in rows)
        if (
            len(rows) < 4
            or not has_inside
            or any(len(cell.split()) > 1 or cell[:2] in ('["', "['") for cell in cells)
        ):
            return
        sample = overview.Sample(row.whole or {} for row in whole._rows())
        raise UserError(
            f"{self.path} has a word on each row. {sample}\n"
            "Name the column that tells the sentences apart with task.sentence=COLUMN"
        )
