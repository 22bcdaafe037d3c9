"""Finds the splits in a folder of the user's own: tables, folders of tables, or a folder for each class."""

from experiments.core import storage
from experiments.core.errors import UserError, listing
from experiments.datasets.examples import Split
from experiments.readers import fasttext, split_files, tables, text
from experiments.tasks.text_labels.garden_records import native_records


def find_splits(root: str) -> list[Split]:
    """Where nothing is named after a split, the folder is itself the training data."""
    while len(inner := _entries(root)) == 1 and _entries(inner[0]) and storage.name(inner[0]) != "train":
        root = inner[0]  # archives usually wrap everything in one folder
    if found := native_records(root):
        return found
    entries = _entries(root)
    files = [path for path in entries if tables.is_table(path) or _is_fasttext(path)]
    folders = [path for path in entries if storage.is_folder(path)]
    marked = [path for path in folders if marks_a_split(path)]
    if marked or split_files.by_split(files):  # then a `test` folder of plain texts is no class either
        marked = [
            path for path in folders if path in marked or split_files.is_named_exactly(storage.name(path))
        ]
    chosen = split_files.by_split([*files, *marked])
    if not chosen:
        return [Split("train", split_files.shards(files, "train") if files and not folders else (root,))]
    split_files.warn_of_left_out(root, [*files, *folders], [path for own in chosen.values() for path in own])
    return [
        Split(split, tuple(file for path in own for file in _tables_in(path, split) or [path]))
        for split, own in chosen.items()
    ]


def marks_a_split(folder: str) -> bool:
    """A class may be called `train` or `blood test`. Its folder then holds only texts."""
    return len(split_files.splits_named_in(storage.name(folder))) == 1 and any(
        storage.is_folder(path) or _is_more_than_text(path) for path in _entries(folder)
    )


def refuse_splits_as_classes(root: str) -> None:
    if marked := [
        storage.name(path) for path in _entries(root) if storage.is_folder(path) and marks_a_split(path)
    ]:
        raise UserError(
            f"{root} holds {listing(marked)}, which look like splits and not like classes. "
            "Pass the folder as data.path=, or name one split's folder."
        )


def _is_fasttext(path: str) -> bool:
    return text.suffix(path) in fasttext.SUFFIXES and not storage.is_folder(path)


def _is_more_than_text(path: str) -> bool:
    return text.suffix(path) != ".txt" and tables.is_table(path)


def _tables_in(folder: str, split: str) -> tuple[str, ...]:
    entries = _entries(folder) if storage.is_folder(folder) else []
    if not (found := [path for path in entries if _is_more_than_text(path)]):
        return ()
    split_files.warn_of_left_out(storage.parent(folder), entries, found)
    split_files.refuse_missing_shards(found)
    if len({text.suffix(path) for path in found}) > 1:
        return split_files.shards(found, split)
    return tuple(found)


def _entries(folder: str) -> list[str]:
    """Its files, and the folders that hold some. Our own output may lie beside them, and does not count."""
    names = (file.removeprefix(f"{folder}/").partition("/") for file in storage.files_under(folder))
    kept = (name for name, slash, _ in names if slash or split_files.may_be_data(name))
    return [storage.join(folder, name) for name in dict.fromkeys(kept)]
