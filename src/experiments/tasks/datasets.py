"""A split's examples and its features, and the keys by which the cache knows them."""

import dataclasses
import functools
import itertools
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np

from experiments.config.roles import settings_of
from experiments.config.schema import Config
from experiments.core import fingerprints, source_code, storage
from experiments.core.errors import UserError
from experiments.core.json_values import Json
from experiments.datasets import splitter
from experiments.datasets.examples import Share, Skipped, Split
from experiments.datasets.splitter import Division, Splitter
from experiments.features import preparation
from experiments.features.features import Features
from experiments.readers import text
from experiments.tasks.protocols import AnyReader, E, Featurizer, Reader, S
from experiments.tasks.survey import Survey, splitter_of, survey_of

T = TypeVar("T")
MAX_REMEMBERED_SAMPLE = 20_000
MAX_RECENT = 8
_recent: dict[str, Any] = {}

# Whole packages, since any module of theirs may have a hand in an entry. An upgrade of the rest changes none.
PREPARING = ("core", "config", "readers", "datasets", "features", "models", "tasks")


def code_fingerprint(*parts: object) -> list[str]:
    """Of our code that prepares data, and of the user's own where one of these parts is theirs."""
    modules = [part.__module__ for part in parts]
    return [source_code.of_packages(*PREPARING), source_code.of_users_modules(modules)]


def _content(reader: AnyReader, split: Split) -> Json:
    """What decides the examples that `read` gives."""
    unset = [each.key for each in settings_of(reader.settings) if not each.counts]
    settings = {key: getattr(reader.settings, key) for key in reader.reading_settings if key not in unset}
    data = reader.config.data
    settings |= {
        f"data.{key}": value
        for key in ("columns", "escape", "delimiter", "offsets")
        if (value := getattr(data, key))
    }
    return [fingerprints.of_files(split.files, reader.config.cache), split.member, settings]


def fingerprint(reader: AnyReader, split: Split) -> str:
    """Equal for two runs exactly if they saw the same examples in this split."""
    data = reader.config.data
    is_whole = split.is_whole
    choice: Json = [split.share, 0.0 if split.share == "all" else data.holdout, split.limit, data.seed]
    if data.folds and split.share != "all":
        choice[1] = f"fold {data.fold} of {data.folds}"
    choice += filter(None, [partition(reader, split), split.without])
    return fingerprints.of_value([_content(reader, split), data.sheet, None if is_whole else choice])


def file_fingerprints(reader: AnyReader, splits: Iterable[Split]) -> dict[str, str]:
    return {
        path: fingerprints.of_files([path], reader.config.cache) for split in splits for path in split.files
    }


def _reading_key(reader: AnyReader, split: Split) -> Json:
    data = reader.config.data
    return [
        type(reader).__name__,
        code_fingerprint(reader),
        "train" if split.share != "all" else split.name.split("_")[0],
        split.labelled,
        sorted({text.suffix(file) for file in split.files}),
        [data.encoding, data.quoted, data.sheet],
    ]


def _check_unchanged(split: Split) -> None:
    for path, stamp in zip(split.files, split.stamps, strict=False):
        if fingerprints.of_stamp(path) != stamp:
            raise UserError(f"{path} changed while it was being read. Run the command again.")


def _read(reader: Reader[S, E], split: Split) -> Iterator[E | Skipped]:
    """Raises at the end if a file was saved meanwhile, so that the cache never takes it for the old one."""
    yield from reader.read(split)
    _check_unchanged(split)


def survey(reader: AnyReader, split: Split) -> Survey:
    """Of every usable example in the split's files, before any are held out. The files are read once."""
    data = reader.config.data
    columns = [data.group, data.time] if split.is_train or split.share != "all" else []
    name = "train" if split.share != "all" else split.name
    whole = dataclasses.replace(split, name=name, keeps_columns=any(columns))

    def compute() -> Survey:
        usable = (each for each in _read(reader, whole) if not isinstance(each, Skipped))
        return survey_of(reader, usable, any(columns))

    key = ["survey", _content(reader, split), _reading_key(reader, split), columns]
    return _held(
        [reader.config.cache, key], lambda: fingerprints.remembered(reader.config.cache, key, compute)
    )


def _held(key: Json, compute: Callable[[], T]) -> T:
    """The last few stay in memory, since one command asks for them many times."""
    if (known := repr(key)) not in _recent:
        value = compute()
        while len(_recent) >= MAX_RECENT:
            del _recent[next(iter(_recent))]
        _recent[known] = value
    return cast(T, _recent[known])


def strata(reader: AnyReader, split: Split) -> list[str]:
    return survey(reader, split)["strata"]


def _splitter(reader: AnyReader, split: Split, by_row: bool) -> Splitter:
    data = reader.config.data
    key = ["splitter", _content(reader, split), _reading_key(reader, split), data.group, data.time, by_row]
    return _held([reader.config.cache, key], lambda: splitter_of(reader, survey(reader, split), by_row))


def partition(reader: AnyReader, split: Split) -> str:
    """How the split's rows are held out. Empty if that is as it would be row by row."""
    data = reader.config.data
    if split.share == "all":
        return ""
    ours, plain = (_splitter(reader, split, by_row) for by_row in (data.by_row, True))
    is_plain = np.array_equal(ours.groups, plain.groups) and np.array_equal(ours.strata, plain.strata)
    return repr([data.group, data.time, is_plain]) if data.group or data.time or not is_plain else ""


def rows_of(reader: AnyReader, split: Split) -> np.ndarray:
    """A mask: which of the usable examples in its files belong to the split."""
    data = reader.config.data
    rows = ~np.isin(survey(reader, split)["digests"], split.without)
    if split.share != "all" and len(rows):
        whole = _splitter(reader, split, data.by_row)
        sides = (
            whole.folds(data.folds, data.seed)[data.fold]
            if data.folds
            else whole.holdout(data.holdout, data.seed)
        )
        rows = getattr(sides, split.share)
    return splitter.sampled(rows, split.limit, data.seed)


def folds_within(reader: AnyReader, split: Split, count: int) -> list[Division]:
    """Over the split's own examples, without any fold that has an empty side."""
    inner = _splitter(reader, split, reader.config.data.by_row).among(rows_of(reader, split))
    return [fold for fold in inner.folds(count, seed=0) if fold.kept.any() and fold.held_out.any()]


def examples(reader: Reader[S, E], split: Split) -> Iterator[E | Skipped]:
    """The split's examples and skipped inputs, after holding out and limiting."""
    if split.is_whole:
        yield from _read(reader, split)
        return
    if split.limit is None or split.limit > MAX_REMEMBERED_SAMPLE:
        yield from (example for example, _ in _selected(reader, [split]))
        return
    # A small sample of a large file is asked for several times. One pass serves train and its held-out part.
    shares: list[Share] = ["all"] if split.share == "all" else ["kept", "held_out"]
    parts = [dataclasses.replace(split, share=share) for share in shares]
    key = [fingerprint(reader, parts[0]), _reading_key(reader, split), split.files, split.keeps_columns]
    found = _held([reader.config.cache, key], lambda: list(_selected(reader, parts)))
    yield from (example for example, share in found if share == split.share)


def _selected(reader: Reader[S, E], parts: Sequence[Split]) -> Iterator[tuple[E | Skipped, Share]]:
    """For parts of the same files."""
    masks = [rows_of(reader, part).tolist() for part in parts]
    chosen = zip(*masks, strict=True)
    for example in _read(reader, parts[0]):
        if isinstance(example, Skipped):
            if parts[0].share != "held_out":  # it is counted once, with the training data
                yield example, parts[0].share
        elif True in (takes := next(chosen, ())):
            yield example, parts[takes.index(True)].share


def count(reader: AnyReader, split: Split) -> int:
    """How many usable examples the split has, without preparing any."""
    return int(rows_of(reader, split).sum())


def usable_examples(reader: Reader[S, E], split: Split) -> Iterator[E]:
    return (example for example in examples(reader, split) if not isinstance(example, Skipped))


def surveyed(reader: Reader[S, E], split: Split, summarise: Callable[[Iterator[E]], T]) -> T:
    """A JSON value that `summarise` computes from the split's examples. The cache keeps it."""
    key = [
        summarise.__qualname__,
        code_fingerprint(summarise),
        fingerprint(reader, split),
        _reading_key(reader, split),
    ]
    return fingerprints.remembered(
        reader.config.cache, key, lambda: summarise(usable_examples(reader, split))
    )


def prepare(
    reader: Reader[S, E], featurizer: Featurizer[E], splits: Mapping[str, Split]
) -> dict[str, Features]:
    prepared = {name: _prepare(reader, featurizer, name, split) for name, split in splits.items()}
    for name, found in prepared.items():
        if not len(found):
            cause = "" if splits[name].share == "all" else " Is data.holdout too large or too small?"
            if found.skipped:
                counts = [f"{count:,} {reason}" for reason, count in found.skipped.items()]
                cause = f" Skipped: {', '.join(counts)}."
            where = splits[name].files[0] if splits[name].files else "task.labels"
            raise UserError(f"{where}: there is no usable example for {name}.{cause}")
    return prepared


def _prepare(reader: Reader[S, E], featurizer: Featurizer[E], name: str, split: Split) -> Features:
    config = reader.config
    key = [
        fingerprint(reader, split),
        _reading_key(reader, split),
        [split.is_train, split.view],
        {key: value for key, value in vars(config.task).items() if key not in featurizer.ignored_settings},
        code_fingerprint(featurizer),
        featurizer.fingerprint(),
        [repr(featurizer.layout), featurizer.shard_size, config.data.seed],
    ]
    folder = storage.join(config.cache, "features", fingerprints.of_value(key))
    sharder = _sharder(featurizer, split, featurizer.wants_workers(split))
    added = featurizer.added_examples() if split.is_train else ()
    prepared = preparation.prepare(
        folder, name, lambda: itertools.chain(examples(reader, split), added), sharder, split.stamps
    )
    _check_unchanged(split)  # since the run's identity was taken from it
    return prepared


@contextmanager
def features_of(featurizer: Featurizer[E], given: Sequence[E], config: Config) -> Iterator[Features]:
    """For examples that come from no file. They lie in a temporary folder that the devices can read."""
    parent = config.cache if config.strategy.is_remote else tempfile.gettempdir()
    folder = storage.join(parent, f"inputs-{uuid.uuid4().hex}")
    if not storage.is_remote(folder):
        os.mkdir(folder, 0o700)
    try:
        yield preparation.prepare(
            folder, "inputs", lambda: given, _sharder(featurizer, Split("test", ()), False)
        )
    finally:
        storage.remove(folder)


def _sharder(featurizer: Featurizer[E], split: Split, in_workers: bool) -> preparation.Sharder[E]:
    featurize = functools.partial(featurizer.featurize, split=split)
    return preparation.Sharder(
        featurize, featurizer.layout, featurizer.shard_size, not split.is_train, in_workers
    )
