"""A document as overlapping windows of whole words. Each word is tagged in exactly one of them."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from experiments.core.json_values import Json
from experiments.datasets.examples import NO_TEXT, Encoded, Split
from experiments.features.featurizer import Featurizer
from experiments.features.layout import Field, Layout
from experiments.models.backbone import Backbone
from experiments.tasks.ner import tags as tagging
from experiments.tasks.ner.documents import Document, as_prose
from experiments.tasks.ner.settings import NerSettings
from experiments.tasks.ner.words import split as split_words

OVERLAP = 4  # neighbouring windows share about one part in so many


class Window(NamedTuple):
    words: range
    tagged: range  # the words whose tags it decides


class NerFeaturizer(Featurizer[Document]):
    # At a word's first token, its tag's number plus one. Other tokens have 0, and add nothing to the loss.
    layout = Layout((Field("tags", per_token=True),), loss_terms="tags")

    def __init__(
        self, backbone: Backbone, settings: NerSettings, names: Sequence[str], splitting: Json
    ) -> None:
        self._backbone = backbone
        self._settings = settings
        self._names = names
        self._splitting = splitting

    def fingerprint(self) -> Json:
        return [self._backbone.token_fingerprint, list(self._names), self._splitting]

    def featurize(self, examples: Sequence[Document], split: Split) -> Iterator[Encoded]:
        tokenizer = self._backbone.tokenizer
        numbers = {name: index + 1 for index, name in enumerate(self._names)}
        room = self._settings.length_for(training=split.is_train) - len(tokenizer.start + tokenizer.end)
        for given in examples:
            document = as_prose(given) if split.view else given
            offsets = split_words(document.text, self._splitting) if document.is_raw else document.offsets
            words = [document.text[start:end] for start, end in offsets]
            whole = [own or [tokenizer.unknown] for own in tokenizer.encode_words(words)]
            pieces = (
                [own[: max(1, room // OVERLAP)] for own in whole] if sum(map(len, whole)) > room else whole
            )
            found = tagging.chunks(document.tags or ())
            gold = tagging.as_iob2(found, len(document.offsets))
            by_start = {start: tag for (start, _), tag in zip(document.offsets, gold, strict=True)}
            by_word = [by_start[start] for start, _ in offsets] if document.is_raw else gold
            targets = [numbers.get(tag, 0) if document.tags is not None else 0 for tag in by_word]
            features, places = [], []
            for window in windows(list(map(len, pieces)), room):
                tokens, firsts = list(tokenizer.start), {}
                for word in window.words:
                    firsts[word] = len(tokens)
                    tokens += pieces[word]
                tokens += tokenizer.end
                at = {firsts[word]: targets[word] for word in window.tagged}
                features.append(
                    {"tokens": tokens, "tags": [at.get(place, 0) for place in range(len(tokens))]}
                )
                places.append(list(at))
            is_unknown = any(
                f"B-{chunk.type}" not in numbers and f"I-{chunk.type}" not in numbers for chunk in found
            )
            warnings = {
                "truncated": pieces != whole,
                NO_TEXT: not words,
                "with a type that the model lacks": is_unknown,
            }
            metadata = {
                "id": document.id,
                "text": document.text,
                "offsets": offsets,
                "places": places,
            }
            if document.tags is not None and len(offsets) < len(document.offsets):
                metadata["atoms"] = document.offsets
            yield Encoded(
                features=list(features),
                metadata=metadata | ({} if document.tags is None else {"gold": gold}),
                length=sum(map(len, whole)) + len(tokenizer.start + tokenizer.end),
                labelled=document.tags is not None,
                classes=sorted({chunk.type for chunk in found}),
                warnings=[*document.warnings, *(warning for warning, applies in warnings.items() if applies)],
                token_counts=tokenizer.count_tokens(list(itertools.chain.from_iterable(whole))),
            )


def windows(sizes: Sequence[int], room: int) -> list[Window]:
    """`sizes` has each word's number of tokens.

    Two neighbours divide the words that they share in the middle.
    """
    bounds = list(itertools.accumulate(sizes, initial=0))
    covered = [range(bisect.bisect_right(bounds, room) - 1)]
    while (last := covered[-1]).stop < len(sizes):
        first = max(last.start + 1, bisect.bisect_left(bounds, bounds[last.stop] - room // OVERLAP))
        covered.append(range(first, bisect.bisect_right(bounds, bounds[first] + room) - 1))
    cuts = [0, *((one.stop + other.start) // 2 for one, other in itertools.pairwise(covered)), len(sizes)]
    return [Window(words, range(*cut)) for words, cut in zip(covered, itertools.pairwise(cuts), strict=True)]
