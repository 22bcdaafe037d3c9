"""`task.labels`: the classes as the user names them, each perhaps with a description."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import yaml

from experiments.config.schema import DataConfig
from experiments.core import storage
from experiments.core.errors import UserError, listing
from experiments.readers import tables, text
from experiments.readers.columns import WantedColumns
from experiments.tasks.text_labels.labels import MAX_CLASSES, Labels, label_key

NO_CLASS_LINES = ("# ", "```")  # a comment, and the fence around a pasted list
COLUMNS = WantedColumns(
    {"name": ["name", "label", "class", "category"]},
    {"description": ["description"]},
    "A table of classes has the column name, and may have description. A .txt file has a name on each line.",
    trailing=["description"],
)


def read(stated: str | Sequence[str], kind: str, data: DataConfig) -> Labels:
    if isinstance(stated, str):
        rows = [row for row in _rows(stated, data) if not row[0].startswith(NO_CLASS_LINES)]
    else:
        rows = [(name, "") for name in stated]
    named = [(" ".join(name.split()), description.strip()) for name, description in rows if name.strip()]
    if twice := [key for key, count in Counter(label_key(name) for name, _ in named).items() if count > 1]:
        raise UserError(f"task.labels has {listing(twice)} more than once.")
    if not 2 <= len(named) <= MAX_CLASSES:
        raise UserError(f"task.labels needs from 2 to {MAX_CLASSES:,} classes, and has {len(named):,}.")
    return Labels(kind, [name for name, _ in named], descriptions=dict(named))


def _rows(path: str, data: DataConfig) -> list[tuple[str, str]]:
    if not storage.exists(path):
        raise UserError(f"task.labels: there is no file {path}. A list is written as task.labels=[a,b].")
    if text.suffix(path) in (".txt", ""):
        parts = (line.partition("\t") for line in text.lines(path, data.encoding))
        return [(name, description) for name, _, description in parts]
    if text.suffix(path) in (".yaml", ".yml", ".json") and (rows := _of_document(path, data)):
        return rows
    plain = dataclasses.replace(data, columns=None, delimiter=None, sheet=None)
    return [
        (str(cells["name"]), str(cells.get("description", "")))
        for _, cells, _ in tables.read(path, COLUMNS, plain)
    ]


def _of_document(path: str, data: DataConfig) -> list[tuple[str, str]]:
    """A list of names, or names with their descriptions. Empty if it is a table."""
    if text.suffix(path) == ".json":
        document = text.json_document(path)
    else:
        try:  # this loader leaves `no` and `007` as text
            document = yaml.load(text.whole_text(path, data.encoding), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise UserError(f"{path}: this is not valid YAML.") from error
    if isinstance(document, dict) and all(isinstance(each, str) for each in document.values()):
        return list(document.items())
    if isinstance(document, list) and all(isinstance(each, str) for each in document):
        return [(name, "") for name in document]
    if text.suffix(path) != ".json":
        raise UserError(f"{path} must be a list of names, or have `name: description` on each line.")
    return []
