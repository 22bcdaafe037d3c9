"""The corpus of a task whose tables hold the passages themselves."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

from experiments.config.schema import Config
from experiments.core import fingerprints
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.datasets.locating import whole_splits
from experiments.readers import text
from experiments.runs.folder import Run
from experiments.tasks.retrieve import corpus_files
from experiments.tasks.retrieve.corpus import Corpus
from experiments.tasks.retrieve.corpus_files import LiveCorpus
from experiments.tasks.retrieve.passages import Passage
from experiments.tasks.retrieve.reader import Query, QueryReader

NAME = "the tables' text"


def of(config: Config, trained: Run | None) -> LiveCorpus:
    """A run that is given further questions still searches the passages of its own."""
    now, then = config.data, (trained.config() if trained else config).data

    def tables() -> Iterator[tuple[QueryReader, Split]]:
        yield from _tables_of(config)
        if then != now and (then.path, then.train) == (now.path, now.train):
            with suppress(UserError):  # its validation or test file is gone
                yield from _tables_of(dataclasses.replace(config, data=then))

    def stamps() -> dict[str, str]:
        return {file: fingerprints.of_stamp(file) for _, split in tables() for file in split.files}

    return LiveCorpus(NAME, stamps, lambda _: _corpus_in(tables()))


def _tables_of(config: Config) -> list[tuple[QueryReader, Split]]:
    """A text file has only questions."""
    reader, data = QueryReader(config), config.data
    names = [name for name in ("train", "eval", "test") if data.path or getattr(data, name)]
    splits = whole_splits(reader, names, labelled=True).values()
    return [(reader, split) for split in splits if text.suffix(split.files[0]) != ".txt"]


def _corpus_in(tables: Iterator[tuple[QueryReader, Split]]) -> Corpus:
    """Of several spellings of one passage, the same is taken in whichever order they come."""
    passages: dict[str, Passage] = {}
    for reader, split in tables:
        for passage in (
            each for row in reader.read(split) if isinstance(row, Query) for each in row.passages
        ):
            passages[passage.document] = max(passage, passages.get(passage.document, passage))
    if not passages:
        raise UserError("There is nothing to search. Name a folder or a table of documents in data.corpus.")
    return corpus_files.checked(NAME, iter(passages.values()))
