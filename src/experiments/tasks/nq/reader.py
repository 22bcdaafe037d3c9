"""Finds the files. Its examples are unparsed pages, the user's own questions, or BERT-joint's windows."""

import itertools
import re
from collections.abc import Iterator

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Facts, Split
from experiments.datasets.reader import Column, Reader
from experiments.readers import archives, hub, tables, text, tfrecords
from experiments.readers.columns import folded
from experiments.readers.tables import Row
from experiments.tasks.nq import own_pages, pages
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.settings import NqSettings
from experiments.tasks.qa import files, questions

Example = pages.Unparsed | OwnQuestion | tfrecords.Record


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


class NqReader(Reader[NqSettings, Example]):
    columns = (
        Column("question", ["question", "question_text"]),
        Column("context", ["context", "page", "text"]),
    )
    sample = "nq"

    def native(self, path: str) -> list[Split]:
        folder = archives.unpacked(path, self.config.cache)
        usable = [
            f
            for f in storage.files_under(folder)
            if text.suffix(f) in (".jsonl", ".parquet") or tfrecords.is_tfrecord(f)
        ]
        usable = usable or list(filter(tables.is_table, storage.files_under(folder)))
        # The official download has samples of both sets beside the whole ones.
        usable = [file for file in usable if not file.removeprefix(folder).startswith("/sample/")] or usable
        found = files.splits_by_name(folder, usable)
        files.refuse_mixed(found, {file: re.sub(r"\d+", "", file) for file in usable})
        return found

    def download(self, *, with_train: bool) -> list[Split]:
        patterns = {"eval": "default/validation-*.parquet"} | (
            {"train": "default/train-*.parquet"} if with_train else {}
        )
        instead = "data.train='nq-train-*.jsonl.gz' data.eval='nq-dev-*.jsonl.gz', or data=sample"
        paths = hub.download("google-research-datasets/natural_questions", patterns, self.config, instead)
        return [Split(name, tuple(own)) for name, own in paths.items()]

    def read(self, split: Split) -> Iterator[Example]:
        if holds_own_pages(split):
            rows = questions.read(split, self.config.data, questions.PAGE_COLUMNS)
            yield from itertools.starmap(OwnQuestion, enumerate(rows))
            return
        for path in split.files:
            yield from tfrecords.read(path) if holds_records(split) else pages.read(path)

    def describe(self, example: Example) -> Facts:
        """A row is a question about a page. In the official records, the page's address stands for it."""
        if isinstance(example, OwnQuestion):
            question, page, cells = example.question.text, example.question.context, example.question.columns
        else:
            cells = pages.details(example) if isinstance(example, pages.Unparsed) else {}
            question, page = str(cells.get("question_text", "")), str(cells.get("document_url", ""))
        if self.settings.by_question:
            return Facts([question.strip()], cells=cells or {})
        return Facts([question.strip(), page], source=page, cells=cells or {})

    def example(self, row: Row) -> OwnQuestion:
        name, text, page = (str(row.cells[key]) for key in ("id", "question", "context"))
        is_html = any(folded(header) == "page" and cell == page for header, cell in (row.whole or {}).items())
        return OwnQuestion(int(name), questions.Question(name, text, page, None, row.where, None, is_html))
