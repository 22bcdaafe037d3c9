"""The nine GLUE sets, from their own TSV files or from the Hub."""

import re
from collections.abc import Iterator, Sequence

from experiments.config.schema import Config
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.datasets.reader import SAMPLES, Column
from experiments.readers import archives, hub, split_files, text
from experiments.readers.columns import Columns
from experiments.tasks.glue.sets import SETS, GlueSettings
from experiments.tasks.text_labels import rows
from experiments.tasks.text_labels.examples import TextExample
from experiments.tasks.text_labels.garden_records import native_records
from experiments.tasks.text_labels.labels import SCORE
from experiments.tasks.text_labels.reader import TextOrRecordReader
from experiments.tasks.text_labels.rows import RowNumbers


class GlueReader(TextOrRecordReader[GlueSettings]):
    sample = "glue"
    reading_settings = ("name",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._set = SETS[self.settings.name]
        self.labels, self.takes_pairs = self._set.labels, bool(self._set.pair)

    @property
    def columns(self) -> Sequence[Column]:  # type: ignore[override]
        both = [Column("text", [*self._set.text, "text"]), Column("pair", [*self._set.pair, "text_pair"])]
        return both[: 1 + self.takes_pairs]

    def _stems(self, validation: str) -> dict[str, str]:
        if self.settings.name != "mnli":
            return {"train": "train", "eval": validation, "test": "test"}
        return {
            "train": "train",
            "eval": f"{validation}_matched",
            "eval_mismatched": f"{validation}_mismatched",
            "test": "test_matched",
            "test_mismatched": "test_mismatched",
        }

    def native(self, path: str) -> list[Split]:
        """`path` may be the set's own folder, or hold it."""
        root = archives.unpacked(path, self.config.cache)
        own_names = (self._set.folder.lower(), self.settings.name)
        parents = [root, storage.join(root, "glue_data")]
        own = [
            storage.join(p, name)
            for p in parents
            for name in storage.children(p)
            if name.lower() in own_names
        ]
        folder = own[0] if own else root
        if records := native_records(folder):
            return records
        others = {each.folder.lower() for each in SETS.values()} - set(own_names)
        if storage.name(folder).lower() in others:
            raise UserError(
                f"data.path={path} holds another set than task.name={self.settings.name}. Change one."
            )
        names = storage.children(folder)
        tables = [
            storage.join(folder, name) for name in names if text.suffix(name) in (".tsv", ".csv", ".parquet")
        ]
        found = []
        for name, stem in self._stems("(dev|validation)").items():
            pattern = rf"(?i){stem}(\.|[-_]\d+[-_]of[-_]\d)"
            named = [path for path in tables if re.match(pattern, storage.name(path))]
            if named := [path for path in named if text.suffix(path) == ".tsv"] or named:
                found.append(
                    Split(name, split_files.shards(named, name), labelled=not name.startswith("test"))
                )
        if not found:
            raise UserError(f"data.path={path} holds neither {self._set.folder}/train.tsv nor train.tsv.")
        split_files.warn_of_left_out(folder, tables, [path for split in found for path in split.files])
        if self.settings.name == "mnli" and not root.startswith(str(SAMPLES)):
            places = [
                storage.join(storage.parent(folder), name) for name in ("diagnostic/diagnostic.tsv", "AX.tsv")
            ]
            found += [
                Split("test_ax", (place,), labelled=False) for place in places if storage.exists(place)
            ][:1]
        return found

    def download(self, *, with_train: bool) -> list[Split]:
        name = self.settings.name
        patterns = {split: f"{name}/{stem}-*.parquet" for split, stem in self._stems("validation").items()}
        if name == "mnli":  # the diagnostic set is answered by an MNLI model
            patterns["test_ax"] = "ax/test-*.parquet"
        files = hub.download(
            "nyu-mll/glue",
            patterns,
            self.config,
            f"data.path=FOLDER, where it holds {self._set.folder}/train.tsv",
            optional=["test_ax"],
        )
        # Of the Hub's test sets, only MRPC's has real labels.
        return [
            Split(s, tuple(paths), labelled=name == "mrpc" or not s.startswith("test"))
            for s, paths in files.items()
        ]

    def read_texts(self, path: str, split: Split, numbers: RowNumbers) -> Iterator[TextExample | Skipped]:
        glue_set = self._set
        texts = Columns(
            {"text": glue_set.text} | ({"pair": glue_set.pair} if glue_set.pair else {}),
            {"id": ["index", "idx", "id"]},
            f"Is this a file of task.name={self.settings.name}?",
            glue_set.headerless,
        )
        columns = rows.for_split(split, texts, [glue_set.label, "label"])
        return rows.examples(
            path, split, columns, self.config.data, numbers, ("", "-", "-1"), has_scores=self.labels is SCORE
        )
