"""Parallel text: a file for each language, or one table."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from experiments.config.schema import DataConfig
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.datasets.finder import FolderLayout, all_alike, paths_in
from experiments.readers import delimited, tables, text
from experiments.readers.columns import WantedColumns
from experiments.readers.tables import Row

_STEMS = {"train": "train", "eval": "val|valid|validation|dev|eval", "test": "test.*|newstest.*"}
_SHARD_NUMBER = r"[-_]?\d+([-_]of[-_]\d+)?(?=\.)"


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


def layout(folder: str, languages: tuple[str, str]) -> FolderLayout:
    """Each further stem of a split, such as a second test set, is a split of its own."""
    source, target = languages
    paths = [path for path in paths_in(folder) if _ending(path) in languages or tables.is_table(path)]
    names = [storage.name(path) for path in paths if _ending(path) in (*languages, "tsv")]

    def stem_of(name: str) -> str:
        """Shards share one. But `train2.en` is no shard of `train.en`, and test sets are named by year."""
        stem, plain = name.split(".")[0], re.sub(_SHARD_NUMBER, "", name, count=1).split(".")[0]
        has_namesake = any(other.startswith(f"{plain}.") for other in names)
        return stem if has_namesake or re.fullmatch(_STEMS["test"], stem) else plain

    def make_split(name: str, files: tuple[str, ...]) -> Split:
        return Split(
            name, files, labelled=not name.startswith("test") or list(map(_ending, files)) != [source]
        )

    stems = {storage.join(folder, name): stem_of(name) for name in names}
    splits: dict[str | None, str] = {}
    for split, pattern in _STEMS.items():
        matching = sorted({stem for stem in stems.values() if re.fullmatch(pattern, stem, re.IGNORECASE)})
        splits |= {stem: f"{split}_{stem}" if number else split for number, stem in enumerate(matching)}
    return FolderLayout(
        folder,
        paths,
        lambda path: splits.get(stems.get(path)),
        lambda path: _ending(path) == "tsv",
        all_alike,
        make_split,
        f"holds neither train.{source} and train.{target}, nor train.tsv. "
        "Check task.source_lang and task.target_lang.",
    )


def with_partners(files: Sequence[str], languages: tuple[str, str]) -> tuple[str, ...]:
    """Adds `x.de` where only `x.en` is named."""
    partners = [_partner(file, languages) for file in files if _ending(file) == languages[0]]
    return tuple(dict.fromkeys([*files, *filter(storage.exists, partners)]))


def _partner(source: str, languages: tuple[str, str]) -> str:
    return re.sub(rf"(?i)\.{re.escape(languages[0])}(?=(\.gz)?$)", f".{languages[1]}", source)


def file_rows(
    path: str, split: Split, languages: tuple[str, str], wanted: WantedColumns, data: DataConfig
) -> Iterator[Row]:
    """A file of targets has none of its own: it is read with its file of sources."""
    partners = {file: _partner(file, languages) for file in split.files if _ending(file) == languages[0]}
    if partners.get(path) in split.files:
        return _aligned(path, partners[path], data.encoding)
    if path in partners.values():
        return iter(())
    if _is_tab_separated(path, data):
        return _tab_separated(path, wanted, data, split.is_test)
    if _is_other_table(path):
        return tables.read(path, wanted, data, split.member)
    if split.is_test and _ending(path) != languages[1]:
        return one_side(path, "source", data.encoding)
    raise UserError(
        f"{path} has no partner. Pass NAME.{languages[0]} with NAME.{languages[1]} beside it, "
        "and check task.source_lang and task.target_lang. If it is a table with tabs between its "
        "columns, name them all in order, as in data.columns=[source,target,credit]."
    )


def _is_tab_separated(path: str, data: DataConfig) -> bool:
    return _ending(path) == "tsv" or bool(data.columns and _ending(path) in ("txt", "tab"))


def _is_other_table(path: str) -> bool:
    return tables.is_table(path) and _ending(path) != "txt"


def is_lone_text(files: Sequence[str], languages: tuple[str, str], data: DataConfig) -> bool:
    is_table = _is_tab_separated(files[0], data) or _is_other_table(files[0])
    return len(files) == 1 and _ending(files[0]) != languages[0] and not is_table


def one_side(path: str, side: str, encoding: str) -> Iterator[Row]:
    for number, line in enumerate(lines(path, encoding), 1):
        yield Row(f"{path}, line {number}", {"source": "", side: line})


def _aligned(sources: str, targets: str, encoding: str) -> Iterator[Row]:
    both = itertools.zip_longest(lines(sources, encoding), lines(targets, encoding))
    for number, (source, target) in enumerate(both, 1):
        if source is None or target is None:
            counts = [sum(1 for _ in lines(path, encoding)) for path in (sources, targets)]
            raise UserError(
                f"{sources} has {counts[0]:,} lines and {targets} has {counts[1]:,}. "
                "They must match line for line."
            )
        yield Row(f"{sources}, line {number}", {"source": source, "target": target})


def _tab_separated(path: str, wanted: WantedColumns, data: DataConfig, is_test: bool) -> Iterator[Row]:
    """Unlike in other tables, quotes are part of a sentence.

    A first line that names both sides is a header.
    """
    headers = {**wanted.required, **wanted.optional}
    columns = WantedColumns({side: headers[side] for side in ("source", "target")}, advice=wanted.advice)
    header = data.columns or ("source", "target")
    delimited.check_given_columns(header, columns)
    places = columns.positions(header, "data.columns")
    for number, line in enumerate(lines(path, data.encoding), 1):
        cells, where = [_unquoted(cell) for cell in line.split("\t")], f"{path}, line {number}"
        if number == 1 and not columns.missing_from(cells):
            header, places = tuple(cells), columns.positions(cells, where)
        elif len(cells) == len(header):
            sides = {side: cells[place] for side, place in places.items()}
            yield Row(where, sides, dict(zip(header, cells, strict=True)))
        elif not line.strip() or (is_test and len(cells) == 1):
            yield Row(where, {"source": line.strip()})
        else:
            raise UserError(
                f"{where}: {len(cells)} column(s), where {len(header)} are expected, with tabs between. "
                "If the file has others, name them all in order, as in data.columns=[source,target,credit]."
            )


def _unquoted(cell: str) -> str:
    """Undoes a spreadsheet's quoting of a cell that holds quotes. A merely quoted sentence stays so."""
    return cell[1:-1].replace('""', '"') if '""' in cell and re.fullmatch(r'"(?:[^"]|"")+"', cell) else cell
