"""Finds the files. Its examples are unparsed pages, the user's own questions, or BERT-joint's windows."""

import itertools
import re
from collections.abc import Iterator

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Facts, Split
from experiments.datasets.finder import FolderLayout
from experiments.datasets.reader import Column, Reader
from experiments.readers import tables, text, tfrecords
from experiments.readers.columns import WantedColumns, folded
from experiments.readers.hub import HubSet
from experiments.readers.tables import Row
from experiments.tasks.nq import own_pages, pages
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.settings import NqSettings
from experiments.tasks.qa import questions

Example = pages.Unparsed | OwnQuestion | tfrecords.BertRecord
QUESTION = Column("question", ["question", "question_text"])
PAGE = Column("context", ["context", "page"], aliases=["text"])


def page_of(example: pages.Unparsed | OwnQuestion) -> pages.Page:
    return own_pages.page_of(example) if isinstance(example, OwnQuestion) else pages.parse(example)


def holds_own_pages(split: Split) -> bool:
    kinds = {not (tfrecords.is_tfrecord(file) or pages.is_official(file)) for file in split.files}
    if len(kinds) > 1:
        raise UserError(
            f"The {split.name} split mixes Natural Questions' records with tables. Pass one kind."
        )
    return True in kinds


def holds_records(split: Split) -> bool:
    kinds = set(map(tfrecords.is_tfrecord, split.files))
    if len(kinds) > 1:
        raise UserError(f"The {split.name} split mixes TFRecords with pages. Pass one kind.")
    return True in kinds


class _PageQuestions(questions.QuestionReader[NqSettings]):
    """A table has a context, of plain text, or a page, of HTML. Its rows may fill either."""

    columns = (QUESTION, *(Column(name, [name], is_optional=True, is_verbatim=True) for name in PAGE.headers))


class NqReader(Reader[NqSettings, Example]):
    columns, gold_columns = (QUESTION, PAGE), _PageQuestions.gold_columns
    sample = "nq"
    has_sources = True
    hub_set = HubSet(
        "google-research-datasets/natural_questions",
        {"eval": "default/validation-*.parquet", "train": "default/train-*.parquet"},
        "data.train='nq-train-*.jsonl.gz' data.eval='nq-dev-*.jsonl.gz', or data=sample",
    )

    @property
    def holds_out_sources(self) -> bool:
        return not self.settings.by_question

    def folder_layout(self, folder: str) -> FolderLayout:
        files = storage.files_under(folder)
        official = [f for f in files if text.suffix(f) in (".jsonl", ".parquet") or tfrecords.is_tfrecord(f)]
        files = official or list(filter(tables.is_table, files))
        # The official download has samples of both sets beside the whole ones.
        files = [file for file in files if not file.removeprefix(folder).startswith("/sample/")] or files
        return questions.layout(folder, files, lambda file: re.sub(r"\d+", "", file))

    def wanted_columns(self, split: Split) -> WantedColumns:
        if holds_own_pages(split):
            return _PageQuestions(self.config).wanted_columns(split)
        return super().wanted_columns(split)

    def read(self, split: Split) -> Iterator[Example]:
        if holds_own_pages(split):
            rows = _PageQuestions(self.config).read(split)
            yield from itertools.starmap(OwnQuestion, enumerate(rows))
            return
        for path in split.files:
            yield from tfrecords.read(path) if holds_records(split) else pages.read(path, split.keeps_columns)

    def describe(self, example: Example) -> Facts:
        """A row is a question about a page. In the official records, the page's address stands for it."""
        if isinstance(example, OwnQuestion):
            question, page, cells = example.question.text, example.question.context, example.question.columns
        elif isinstance(example, pages.Unparsed):
            question, page = pages.question_and_address(example)
            cells = pages.details(example) if example.keeps_columns else None
        else:
            return Facts(cells={})
        texts = [question.strip()] if self.settings.by_question else [question.strip(), page]
        return Facts(texts, source=page, cells=cells or {})

    def example(self, row: Row) -> OwnQuestion:
        named = {folded(header): cell for header, cell in (row.whole or {}).items() if isinstance(cell, str)}
        row.cells["is_html"] = named.get("page") == row.cells["context"]
        return OwnQuestion(int(row.cells["id"]), _PageQuestions(self.config).example(row))
