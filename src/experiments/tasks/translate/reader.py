"""Pairs of sentences for a translation task."""

from collections.abc import Iterator, Sequence

from experiments.core import storage
from experiments.datasets.examples import Facts, Skipped, Split
from experiments.datasets.reader import Column, Reader
from experiments.readers import archives
from experiments.readers.tables import Row
from experiments.tasks.translate import corpus
from experiments.tasks.translate.corpus import Pair
from experiments.tasks.translate.settings import TranslateSettings


class PairReader(Reader[TranslateSettings, Pair]):
    sample = "translate"
    reading_settings = ("source_lang", "target_lang")

    def native(self, path: str) -> list[Split]:
        folder = archives.unpacked(path, self.config.cache)
        if not storage.is_folder(folder):
            return [Split("train", self.with_label_files([folder]))]
        return corpus.native(folder, self.settings.languages)

    def with_label_files(self, files: Sequence[str]) -> tuple[str, ...]:
        return corpus.with_partners(files, self.settings.languages)

    def read(self, split: Split) -> Iterator[Pair | Skipped]:
        # An evaluation file keeps every line, as a scorer would. A held-out part is cut from train.
        is_evaluation_file = not split.is_train and split.share == "all"
        for pair in corpus.read(split, self.settings.languages, self.config.data):
            is_whole = pair.source.strip() and (pair.target or "").strip()
            is_kept = is_whole or split.is_test or (is_evaluation_file and pair.target is not None)
            yield pair if is_kept else Skipped("pairs with an empty side", pair.where)

    def describe(self, example: Pair) -> Facts:
        return Facts([example.source], cells=example.columns or {})

    @property
    def columns(self) -> Sequence[Column]:  # type: ignore[override]
        return [Column("source", ["source", self.settings.source_lang, "text"])]

    def example(self, row: Row) -> Pair:
        return Pair(str(row.cells["source"]), None, row.where)


class ReferenceReader(PairReader):
    """Scoring needs no sources, so a lone file of references will do."""

    def read(self, split: Split) -> Iterator[Pair | Skipped]:
        if corpus.is_lone_text(split.files, self.settings.languages, self.config.data):
            return corpus.references(split.files[0], self.config.data.encoding)
        return super().read(split)
