"""Examples from the user's own tables, or from a folder for each class."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence

from experiments.config.schema import Config
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.datasets.reader import SAMPLES, Column
from experiments.readers import archives, json_records, split_files, tables, text
from experiments.readers.columns import Columns
from experiments.tasks.classify import layout
from experiments.tasks.classify.settings import ClassifySettings
from experiments.tasks.text_labels import rows
from experiments.tasks.text_labels.examples import Example, Gold, TextExample
from experiments.tasks.text_labels.label_cells import bits, listed, split_labels
from experiments.tasks.text_labels.labels import label_key
from experiments.tasks.text_labels.reader import TextOrRecordReader
from experiments.tasks.text_labels.rows import RowNumbers


class TableReader(TextOrRecordReader[ClassifySettings]):
    sample = "tickets"
    takes_unlabelled = True
    reading_settings = ("kind", "text", "text_pair", "label", "id", "separator")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.takes_pairs = self.settings.text_pair is not None

    @property
    def columns(self) -> Sequence[Column]:  # type: ignore[override]
        parts, pair = self.settings.text_parts, self.settings.text_pair
        first = Column("text", ["text"], parts) if parts[1:] else Column("text", [parts[0], "text"])
        return [first, Column("pair", [pair, "text_pair"])] if pair else [first]

    @property
    def learns_without_rows(self) -> bool:
        return bool(self.settings.labels)

    def native(self, path: str) -> list[Split]:
        if path == str(SAMPLES / self.sample):
            folder = storage.join(path, self.settings.kind).removesuffix("/classes")
            return [Split(name, (storage.join(folder, f"{name}.csv"),)) for name in ("train", "eval")]
        if keys := json_records.split_keys(path, self.config.data.encoding):
            members = split_files.of_keys(path, keys, with_extras=bool(self.settings.no_class))
            return [Split(name, (path,), own) for name, own in members.items()]
        return layout.find_splits(archives.unpacked(path, self.config.cache))

    def read_texts(self, path: str, split: Split, numbers: RowNumbers) -> Iterator[TextExample | Skipped]:
        if storage.is_folder(path):
            yield from self._read_folders(path, split)
            return
        vector_size = functools.cache(lambda: self.vector_size(path, split))
        for example in self._rows(path, split, numbers):
            if isinstance(example, TextExample) and isinstance(example.label, str | list):
                example = example._replace(label=self._label(example.label, example.where, vector_size))
                if example.label is None and not split.is_test:
                    example = Skipped("rows without a label", example.where)
            yield example

    def _rows(self, path: str, split: Split, numbers: RowNumbers) -> Iterator[TextExample | Skipped]:
        settings = self.settings
        parts = {f"text{number or ''}": name for number, name in enumerate(settings.text_parts)}
        required = {**parts, "pair": settings.text_pair, "id": settings.id}
        texts = Columns(
            {role: [name] for role, name in required.items() if name is not None},
            {} if settings.id else {"id": ["id"]},
            "Name yours in task.text and task.label.",
            nested=["label"],
            keys={"text": "task.text", "label": "task.label"},
        )
        columns = rows.for_split(split, texts, settings.label_columns, not isinstance(settings.label, str))
        has_scores = settings.kind == "regression"
        return rows.examples(
            path,
            split,
            columns,
            self.config.data,
            numbers,
            has_scores=has_scores,
            has_lists=settings.kind == "multilabel",
        )

    def _cells(self, path: str, split: Split) -> Iterator[tuple[Gold, str]]:
        """The labels as the file has them, and where each is."""
        for example in self._rows(path, split, RowNumbers(split)):
            if isinstance(example, TextExample) and example.label is not None:
                yield example.label, example.where

    def _items(self, cell: tables.Cell, where: str) -> list[str] | None:
        """None if the cell is the name of one class."""
        if self.settings.kind == "multilabel":
            return split_labels(cell, self.settings.separator, where)
        return listed(cell, where) if isinstance(cell, list) or cell[0] in "[{" else None

    def _label(self, cell: tables.Cell, where: str, vector_size: Callable[[], int]) -> Gold | None:
        if (items := self._items(cell, where)) is None:
            return cell
        if isinstance(self.settings.label, str) and (vector := bits(items)):
            if vector_size():
                items = [str(position) for position, is_set in enumerate(vector) if is_set]
            elif len(vector) > 2:  # as label numbers, some would be there twice
                raise UserError(
                    f"{where}: the label {str(cell)[:60]} looks like a 0/1 vector, "
                    "but other rows have another "
                    "length or other values. Give every row a value for each label."
                )
        if self.settings.kind == "multilabel":
            return items
        if len(items) > 1:
            raise UserError(f"{where}: the label is a list of several. For that, add task.kind=multilabel.")
        return items[0] if items else None

    def vector_size(self, path: str, split: Split) -> int:
        """The number of labels, if every row has a 0 or a 1 for each of them. Otherwise 0."""
        sizes = set()
        for cell, where in self._cells(path, split):
            items = None if isinstance(cell, float) else self._items(cell, where)
            sizes.add(len(bits(items or []) or []))
            if 0 in sizes or len(sizes) > 1:
                return 0
        return max(sizes, default=0)

    def lacks_labels(self, test: Split, train: Split | None) -> bool:
        """The Hub's data sets hide test labels as -1. That is a real label only if training has it too."""

        def are_placeholders(split: Split) -> Iterator[bool]:
            files = [path for path in split.files if tables.is_table(path)]
            cells = (cell for path in files for cell, _ in self._cells(path, split))
            return (label_key(str(cell).strip('[]"')) == "-1" for cell in cells)

        if not (next(found := are_placeholders(test), False) and all(found)):
            return False
        return not (train and any(are_placeholders(train)))

    def _read_folders(self, root: str, split: Split) -> Iterator[TextExample | Skipped]:
        if self.settings.kind != "classes" or self.takes_pairs:
            raise UserError(
                f"{root}: a folder for each class holds single texts with one class. Use a table."
            )
        layout.refuse_splits_as_classes(root)
        for file in storage.files_under(root):
            name = file.removeprefix(root + "/")
            label = name.split("/")[0] if "/" in name and split.labelled else None
            if text.suffix(file) not in (".txt", ".md", ".eml", ""):
                yield Skipped("files that are not plain text", file)
                continue
            content = text.whole_text(file, self.config.data.encoding)
            content = content.replace("\r\n", "\n").replace("\r", "\n").strip()
            if len(content) > text.MAX_RECORD_CHARACTERS:
                raise text.too_long(file)
            if split.is_test or (content and label):
                yield TextExample(name, content, None, label, file)
            else:
                yield Skipped("files outside a class's folder" if content else "files without text", file)

    def spelled_label(self, example: Example) -> str:
        """The label as it is spelled. The task learns its labels from these."""
        if example.label is None or isinstance(example.label, float):
            return ""
        if isinstance(example.label, list):
            return json.dumps(sorted(example.label), ensure_ascii=False)
        return example.label

    def same_stratum(self, stratum: str) -> str:
        return label_key(stratum)

    def labels_in(self, stratum: str) -> list[str] | None:
        return list(map(label_key, json.loads(stratum))) if self.settings.kind == "multilabel" else None
