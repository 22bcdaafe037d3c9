"""Sorts the files of a question-answering set into splits, by the words in their names."""

from collections.abc import Sequence

from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.readers import split_files


def splits_by_name(folder: str, files: list[str], others: Sequence[str] = ()) -> list[Split]:
    """`others` are in formats of second choice, and serve only a split that none of `files` belongs to."""

    def split_of(file: str) -> str | None:
        """By the innermost part of the path that names one."""
        parts = reversed(file.removeprefix(folder).split("/"))
        named = next(filter(None, map(split_files.splits_named_in, parts)), [])
        return named[0] if len(named) == 1 else None

    found = {
        name: [file for file in files if split_of(file) == name]
        or [file for file in others if split_of(file) == name]
        for name in split_files.SPLIT_WORDS
    }
    if not any(found.values()):
        raise UserError(
            f"data.path={folder} holds no file with train or dev in its name. Pass data.train and data.eval."
        )
    for own in found.values():
        split_files.refuse_missing_shards(own)
    split_files.warn_of_left_out(folder, [*files, *others], [file for own in found.values() for file in own])
    return [Split(name, tuple(own), labelled=name != "test") for name, own in found.items() if own]


def refuse_mixed(found: list[Split], kind_of: dict[str, str]) -> None:
    """Two editions of one split in a folder would silently count every example twice."""
    for split in found:
        by_kind = {kind_of[file]: file for file in split.files}
        if len(by_kind) > 1:
            names = " and ".join(map(storage.name, by_kind.values()))
            raise UserError(
                f"data.path holds several editions of {split.name}: {names}. "
                f"Choose with data.{split.name.split('_')[0]}=FILES, and leave out data.path."
            )
