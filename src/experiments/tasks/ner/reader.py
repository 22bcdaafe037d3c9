"""Documents from CoNLL files, from tables of words and tags, and from texts with marked spans."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from experiments.core.errors import UserError
from experiments.datasets.examples import Facts, Skipped, Split
from experiments.datasets.reader import Column, Reader
from experiments.readers import literals, tables, text, verdicts
from experiments.readers.columns import Columns
from experiments.readers.tables import Row
from experiments.tasks.ner import conll, documents
from experiments.tasks.ner.documents import Document
from experiments.tasks.ner.settings import NerSettings
from experiments.tasks.ner.table import Table
from experiments.tasks.ner.tags import TAG, standard

TAG_COLUMNS = ("tags", "ner_tags", "labels", "label", "entities", "spans", "ents", "tag")


class NerReader(Reader[NerSettings, Document]):
    sample = "ner"
    reading_settings = ("tokens", "tags", "text", "tag_names", "bare_tags", "sentence")

    def read(self, split: Split) -> Iterator[Document | Skipped]:
        found = itertools.chain.from_iterable(self._of_file(path, split) for path in split.files)
        for number, document in enumerate(found):
            if isinstance(document, Skipped):
                yield document
            elif split.is_test or (document.offsets and document.tags is not None):
                yield document if document.id else document._replace(id=str(number))
            else:
                yield Skipped(
                    "rows without tags" if document.offsets else "rows without text", document.where
                )

    def _of_file(self, path: str, split: Split) -> Iterator[Document | Skipped]:
        data = self.config.data
        if self._is_table(path):
            columns = verdicts.with_verdicts(self._columns(split), path)
            table = Table(path, split, columns, data, self.tags_of(path))
            return table.of_words() if self.settings.sentence else table.of_rows()
        if split.labelled or conll.is_conll(path, data.encoding, data.columns):
            sentences = conll.read(
                path, data.encoding, data.columns, self.tags_of(path) if split.labelled else None
            )
            return (
                documents.of_words("", words, tags, f"{path}, line {line}") for line, words, tags in sentences
            )
        lines = enumerate(text.lines(path, data.encoding), 1)
        return (
            documents.of_text("", line.removesuffix("\n"), None, f"{path}, line {number}")
            for number, line in lines
        )

    def _is_table(self, path: str) -> bool:
        """A file with tabs is one if it has a header, or a list in a cell.

        Otherwise it has a word on each line.
        """
        if text.suffix(path) not in (".tsv", ".tab", ".txt"):
            return tables.is_table(path)
        if self.settings.sentence:
            return True
        encoding = self.config.data.encoding
        cells = next(text.lines(path, encoding), "").strip().split("\t")
        has_header = not self._columns(Split("test", ())).missing_from(cells) and not TAG.fullmatch(cells[-1])
        has_lists = not cells[0].startswith("#") and any(
            isinstance(literals.parse(cell.strip('"')), list) and len(cell) > 4 for cell in cells
        )
        return (has_header and not conll.is_conll(path, encoding)) or (
            has_lists and bool(self.config.data.columns)
        )

    def _columns(self, split: Split) -> Columns:
        settings = self.settings
        tokens = (
            [settings.tokens]
            if settings.tokens
            else []
            if settings.text
            else ["tokens", "words", "token", "word"]
        )
        raw = [settings.text or "text"] * (not settings.tokens)
        # Where a test set has no such column, it is only predicted.
        tags = {"tags": self._tag_columns} if split.labelled else {}
        sentence = {"sentence": [settings.sentence]} if settings.sentence else {}
        return Columns(
            {"input": [*tokens, *raw], **({} if split.is_test else tags), **sentence},
            {"tokens": tokens, "text": raw, "id": ["id"], **(tags if split.is_test else {})},
            "Name yours in task.tokens or task.text, and in task.tags.",
            trailing=list(tags) if split.is_test else [],
            nested=["input", "tokens", "text", "tags"],
            verbatim=["input", "text"],
            keeps_all=split.keeps_columns,
            keys={"input": "task.text", "tags": "task.tags"},
        )

    @property
    def _tag_columns(self) -> Sequence[str]:
        return [self.settings.tags] if self.settings.tags else TAG_COLUMNS

    def tags_of(self, path: str) -> Callable[[str, str], str]:
        """Checks one of this file's tags, given where it is, and spells it in the standard way."""
        names = self.settings.tag_names or tables.class_names(path, self._tag_columns)

        def checked(tag: str, where: str) -> str:
            if tag.isdecimal():
                if not names or int(tag) >= len(names):
                    raise UserError(
                        f"{where}: the tag {tag} is a number. Say what each number stands for, in order, "
                        "as in task.tag_names=[O,B-PER,I-PER]."
                    )
                tag = names[int(tag)]
            if self.settings.bare_tags and tag not in ("", "O"):
                return f"I-{tag}"
            if not (known := standard(tag)):
                raise UserError(
                    f"{where}: {tag[:60]!r} is not a tag such as O, B-PER or I-PER. "
                    "If the tags are in another "
                    "column, name it in task.tags for a table, or in data.columns for a CoNLL file. "
                    "If it is a type by itself, add task.bare_tags=true"
                )
            return known

        return checked

    def describe(self, example: Document) -> Facts:
        return Facts([example.text], cells=example.columns or {"text": example.text})

    @property
    def columns(self) -> Sequence[Column]:  # type: ignore[override]
        return [Column("text", [self.settings.text or "text"], may_be_words=True)]

    def example(self, row: Row) -> Document:
        name, given = str(row.cells["id"]), row.cells["text"]
        if isinstance(given, str):
            return documents.of_text(name, given, None, row.where)
        return documents.of_words(name, given, None, row.where)
