"""The part of a task that reads files, and what only some readers do."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

from experiments.config.schema import Config, TaskSettings
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.core.source_code import PACKAGE
from experiments.datasets.examples import Facts, Skipped, Split
from experiments.readers import archives, json_records, split_files, tables, text
from experiments.readers.columns import Columns
from experiments.readers.tables import Row

S = TypeVar("S", bound=TaskSettings)
E = TypeVar("E")  # an example
SAMPLES = PACKAGE / "samples"


class Column(NamedTuple):
    """One of the texts that a model takes. A plain name stands for a column with only that header."""

    name: str  # its key in `Row.cells`
    headers: Sequence[str]  # what a table, a dict or a request may call it, the usual one first
    parts: Sequence[str] = ()  # the headers of several columns that are joined to form it
    may_be_words: bool = False  # whether a list of words may stand for the text


class Reader(Generic[S, E]):
    """Finds a task's files, and reads examples from them.

    As it is, it reads tables with its `columns`, and its examples are their `Row`s. A lone column may also
    come from a text file, with a row on each line.
    """

    columns: Sequence[Column | str] = ("text",)  # the inputs, as files, Python and HTTP name them
    gold_columns: Sequence[str] = ()  # what is learnt. A test set may lack them
    sample: ClassVar[str] = ""  # its folder among the built-in samples
    reading_settings: ClassVar[Sequence[str]] = ()  # under which the same files are another data set

    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, cast(S, config.task)

    def read(self, split: Split) -> Iterator[E | Skipped]:
        """The examples in the split's files, in a fixed order, with `Skipped` for rows of no use."""
        rows = itertools.chain.from_iterable(_rows_of(self, path, split) for path in split.files)
        for number, row in enumerate(rows):
            row.cells.setdefault("id", str(number))
            if split.is_test or any(row.cells[column.name] for column in columns_of(self)):
                yield self.example(row)
            else:
                yield Skipped("rows without text", row.where)

    def example(self, row: Row) -> E:
        """The example for a row of a table, an input from Python or a request to the server."""
        if type(self).read is not Reader.read:
            raise UserError(
                f"{type(self).__name__} reads only files. Use mode=predict with data.test=FILE, "
                "or give it a method `example(row)`."
            )
        return cast(E, row)

    def describe(self, example: E) -> Facts:
        """What holdouts, reports and the check for leaks need to know of an example."""
        if not isinstance(example, Row):
            return Facts()
        return Facts([str(example.cells[column.name]) for column in columns_of(self)], cells=example.whole)

    def native(self, path: str) -> list[Split]:
        """The splits in the folder or archive that `data.path` names."""
        if keys := json_records.split_keys(path, self.config.data.encoding):
            return [Split(name, (path,), member) for name, member in split_files.of_keys(path, keys).items()]
        root = archives.unpacked(path, self.config.cache)
        if not storage.is_folder(root):
            return [Split("train", (root,))]
        files = [file for file in storage.files_under(root) if split_files.may_be_data(file)]
        if not (shards := split_files.by_split(files)):
            raise UserError(
                f"data.path={path} holds no file with train or dev in its name. Pass data.train=FILE."
            )
        split_files.warn_of_left_out(root, files, itertools.chain.from_iterable(shards.values()))
        return [Split(name, paths) for name, paths in shards.items()]

    def with_label_files(self, files: Sequence[str]) -> tuple[str, ...]:
        return tuple(files)

    def download(self, *, with_train: bool) -> list[Split]:
        """The splits to use if the command names no data."""
        raise UserError("No data was given. Pass data.train=FILE, or try the task with data=sample.")


AnyReader = Reader[Any, Any]


def columns_of(reader: AnyReader) -> list[Column]:
    return [Column(column, [column]) if isinstance(column, str) else column for column in reader.columns]


def joined(parts: Sequence[str]) -> str:
    """Several columns as one text."""
    return "\n".join(filter(None, map(str.strip, parts)))


def _rows_of(reader: AnyReader, path: str, split: Split) -> Iterator[Row]:
    data = reader.config.data
    inputs: Mapping[str, Sequence[str]] = {column.name: column.headers for column in columns_of(reader)}
    gold = {name: [name] for name in reader.gold_columns if split.labelled}
    if len(inputs) + len(gold) == 1 and text.suffix(path) == ".txt" and not data.columns:
        [name] = inputs
        for number, line in enumerate(map(str.strip, text.lines(path, data.encoding)), 1):
            yield Row(f"{path}, line {number}", {name: line}, {name: line})
        return
    required, optional = ({}, gold) if split.is_test else (gold, {})
    wanted = Columns({**inputs, **required}, {"id": ["id"], **optional}, keeps_all=split.keeps_columns)
    yield from tables.read(path, wanted, data, split.member)


@runtime_checkable
class Stratified(Protocol):
    """A reader whose labels need normalising before a holdout takes an equal share of each."""

    def strata(self, labels: Sequence[str], by_row: bool) -> Sequence[Hashable]:
        """A stratum for each row, given each row's `Facts.label` and the value of `data.by_row`."""


@runtime_checkable
class KeepsLabelsApart(Protocol):
    """A reader whose labels may lie in other files than its texts."""

    def with_label_files(self, files: Sequence[str]) -> tuple[str, ...]:
        """The files that the user named, and any beside them that hold their labels."""


@runtime_checkable
class HidesTestLabels(Protocol):
    def lacks_labels(self, test: Split, train: Split | None) -> bool:
        """Whether a test set has only placeholders where its labels would be."""


@runtime_checkable
class FewLabels(Protocol):
    """The reader of a task that can learn with few labelled rows, or none."""

    takes_unlabelled: ClassVar[bool]

    @property
    def learns_without_steps(self) -> bool:
        """Whether the task needs the training data even in a run of no steps."""

    @property
    def learns_without_rows(self) -> bool:
        """Whether the featurizer's synthetic examples are enough to start from."""
