"""Parallel text: a file for each language, or one table."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from experiments.config.schema import DataConfig
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.readers import delimited, split_files, tables, text
from experiments.readers.columns import Columns

_STEMS = {"train": "train", "eval": "val|valid|validation|dev|eval", "test": "test.*|newstest.*"}


class Pair(NamedTuple):
    source: str
    target: str | None
    where: str
    columns: Mapping[str, object] | None = None  # the whole row, if it is a table's


def lines(path: str, encoding: str) -> Iterator[str]:
    """Only a line feed ends a line: real corpora hold carriage returns and U+0085 inside sentences."""
    return (line.removesuffix("\n").removesuffix("\r") for line in text.lines(path, encoding, newline="\n"))


def _ending(path: str) -> str:
    return text.suffix(path).removeprefix(".")


def native(folder: str, languages: tuple[str, str]) -> list[Split]:
    names = [name for name in storage.children(folder) if _ending(name) in (*languages, "tsv")]
    found = []
    shard_number = r"[-_]?\d+([-_]of[-_]\d+)?(?=\.)"

    def stem_of(name: str) -> str:
        """Shards share one. But `train2.en` is no shard of `train.en`, and test sets are named by year."""
        stem, plain = name.split(".")[0], re.sub(shard_number, "", name, count=1).split(".")[0]
        is_shard = not re.fullmatch(_STEMS["test"], stem) and not any(
            each.startswith(f"{plain}.") for each in names
        )
        return plain if is_shard else stem

    for split, pattern in _STEMS.items():
        stems = sorted(
            {stem for name in names if re.fullmatch(pattern, stem := stem_of(name), re.IGNORECASE)}
        )
        for number, stem in enumerate(stems):
            own = [name for name in names if stem_of(name) == stem]
            own = [name for name in own if _ending(name) != "tsv"] or own
            split_files.refuse_missing_shards([storage.join(folder, each) for each in own])
            labelled = split != "test" or [_ending(name) for name in own] != [languages[0]]
            name = f"{split}_{stem}" if number else split
            found.append(Split(name, tuple(storage.join(folder, each) for each in own), labelled=labelled))
    if not found:
        source, target = languages
        raise UserError(
            f"data.path={folder} holds neither train.{source} and train.{target}, nor train.tsv. "
            "Check task.source_lang and task.target_lang."
        )
    data_files = [
        name for name in storage.children(folder) if name in names or text.suffix(name) in tables.READERS
    ]
    used = [path for split in found for path in split.files]
    split_files.warn_of_left_out(folder, [storage.join(folder, name) for name in data_files], used)
    return found


def with_partners(files: Sequence[str], languages: tuple[str, str]) -> tuple[str, ...]:
    """Adds `x.de` where only `x.en` is named."""
    partners = [_partner(file, languages) for file in files if _ending(file) == languages[0]]
    return tuple(dict.fromkeys([*files, *filter(storage.exists, partners)]))


def _partner(source: str, languages: tuple[str, str]) -> str:
    return re.sub(rf"(?i)\.{re.escape(languages[0])}(?=(\.gz)?$)", f".{languages[1]}", source)


def read(split: Split, languages: tuple[str, str], data: DataConfig) -> Iterator[Pair]:
    encoding = data.encoding
    partners = {path: _partner(path, languages) for path in split.files if _ending(path) == languages[0]}
    for path in split.files:
        if partners.get(path) in split.files:
            yield from _aligned(path, partners[path], encoding)
        elif path in partners.values():
            continue
        elif _is_tab_separated(path, data):
            yield from _tab_separated(path, languages, data, split.is_test)
        elif _is_other_table(path):
            columns = dataclasses.replace(_columns(languages, split.is_test), keeps_all=split.keeps_columns)
            for row in tables.read(path, columns, data):
                target = str(row.cells["target"]) if "target" in row.cells else None
                yield Pair(str(row.cells["source"]), target, row.where, row.whole)
        elif split.is_test and _ending(path) != languages[1]:
            yield from (
                Pair(line, None, f"{path}, line {n}") for n, line in enumerate(lines(path, encoding), 1)
            )
        else:
            raise UserError(
                f"{path} has no partner. Pass NAME.{languages[0]} with NAME.{languages[1]} beside it, "
                "and check task.source_lang and task.target_lang. If it is a table with tabs between its "
                "columns, name them all in order, as in data.columns=[source,target,credit]."
            )


def _is_tab_separated(path: str, data: DataConfig) -> bool:
    return _ending(path) == "tsv" or bool(data.columns and _ending(path) in ("txt", "tab"))


def _is_other_table(path: str) -> bool:
    return tables.is_table(path) and _ending(path) != "txt"


def _columns(languages: tuple[str, str], target_is_optional: bool) -> Columns:
    source, target = {"source": ["source", languages[0]]}, {"target": ["target", languages[1]]}
    advice = f"The two sides are called source and target, or {languages[0]} and {languages[1]}."
    if target_is_optional:
        return Columns(source, target, advice, trailing=["target"])
    return Columns(source | target, {}, advice)


def is_lone_text(files: Sequence[str], languages: tuple[str, str], data: DataConfig) -> bool:
    is_table = _is_tab_separated(files[0], data) or _is_other_table(files[0])
    return len(files) == 1 and _ending(files[0]) != languages[0] and not is_table


def references(path: str, encoding: str) -> Iterator[Pair]:
    """Scoring needs no sources."""
    return (Pair("", line, f"{path}, line {number}") for number, line in enumerate(lines(path, encoding), 1))


def _aligned(sources: str, targets: str, encoding: str) -> Iterator[Pair]:
    both = itertools.zip_longest(lines(sources, encoding), lines(targets, encoding))
    for number, (source, target) in enumerate(both, 1):
        if source is None or target is None:
            counts = [sum(1 for _ in lines(path, encoding)) for path in (sources, targets)]
            raise UserError(
                f"{sources} has {counts[0]:,} lines and {targets} has {counts[1]:,}. "
                "They must match line for line."
            )
        yield Pair(source, target, f"{sources}, line {number}")


def _tab_separated(
    path: str, languages: tuple[str, str], data: DataConfig, target_is_optional: bool
) -> Iterator[Pair]:
    """Unlike in other tables, quotes are part of a sentence.

    A first line that names both sides is a header.
    """
    columns, header = _columns(languages, target_is_optional=False), data.columns or ("source", "target")
    delimited.check_given_columns(header, columns)
    places = columns.positions(header, "data.columns")
    for number, line in enumerate(lines(path, data.encoding), 1):
        cells, where = [_unquoted(cell) for cell in line.split("\t")], f"{path}, line {number}"
        if number == 1 and not columns.missing_from(cells):
            header, places = tuple(cells), columns.positions(cells, where)
        elif len(cells) == len(header):
            yield Pair(
                cells[places["source"]], cells[places["target"]], where, dict(zip(header, cells, strict=True))
            )
        elif not line.strip() or (target_is_optional and len(cells) == 1):
            yield Pair(line.strip(), None, where)
        else:
            raise UserError(
                f"{where}: {len(cells)} column(s), where {len(header)} are expected, with tabs between. "
                "If the file has others, name them all in order, as in data.columns=[source,target,credit]."
            )


def _unquoted(cell: str) -> str:
    """Undoes a spreadsheet's quoting of a cell that holds quotes. A merely quoted sentence stays so."""
    return cell[1:-1].replace('""', '"') if '""' in cell and re.fullmatch(r'"(?:[^"]|"")+"', cell) else cell
