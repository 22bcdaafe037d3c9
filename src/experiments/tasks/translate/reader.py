"""Pairs of sentences for a translation task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from experiments.config.roles import Added
from experiments.config.schema import Count, Fraction, NonNegative, TaskSettings
from experiments.core import storage
from experiments.core.errors import UserError
from experiments.datasets.examples import Skipped, Split
from experiments.readers import archives
from experiments.tasks.protocols import Reader
from experiments.tasks.translate import corpus
from experiments.tasks.translate.corpus import Pair


@dataclass(frozen=True, kw_only=True)
class TranslateSettings(TaskSettings):
    source_lang: str
    """The language to translate from, which is also the ending of its files."""
    target_lang: str
    """The language to translate into."""
    vocab_size: Annotated[int, Field(ge=8, strict=True)]
    """The most pieces in the vocabulary that both languages share."""
    label_smoothing: Fraction
    """The probability that the targets spread over the other pieces."""
    beam_size: Count
    """The number of beams in the search."""
    length_penalty: NonNegative
    """The exponent of the length by which a beam's score is divided. A higher one favours longer
    translations."""
    extra_length: Count
    """How many pieces longer than its source a translation may be."""
    bleu_tokenizer: Added[Literal["13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab"] | None] = None
    """How BLEU splits words. By default it is sacreBLEU's choice for the target language."""

    def problems(self) -> Iterator[str]:
        if self.source_lang.lower() == self.target_lang.lower():
            yield "task.source_lang and task.target_lang are the endings of two files, so they must differ."

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang.lower(), self.target_lang.lower()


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

    def text_of(self, example: Pair) -> str:
        return example.source

    def columns_of(self, example: Pair) -> Mapping[str, object]:
        return example.columns or {}

    @property
    def text_columns(self) -> Sequence[Sequence[str]]:
        return [["source", self.settings.source_lang, "text"]]

    def from_texts(self, index: int, *texts: str) -> Pair:
        if len(texts) != 1:
            raise UserError(f"Input {index} must be one sentence.")
        return Pair(texts[0], None, f"input {index}")


class ReferenceReader(PairReader):
    """Scoring needs no sources, so a lone file of references will do."""

    def read(self, split: Split) -> Iterator[Pair | Skipped]:
        if corpus.is_lone_text(split.files, self.settings.languages, self.config.data):
            return corpus.references(split.files[0], self.config.data.encoding)
        return super().read(split)
