"""From texts and labels to a classifier's features."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from experiments.core.json_values import Json
from experiments.datasets.examples import NO_ID, NO_TEXT, Encoded, Split
from experiments.features.featurizer import Featurizer
from experiments.features.layout import FIRST_SEGMENT_LENGTH, Feature, Field, Layout
from experiments.models.backbone import Backbone
from experiments.tasks.text_labels import truncation
from experiments.tasks.text_labels.examples import Example, TextExample, TokenExample, text_of
from experiments.tasks.text_labels.kinds import Kind
from experiments.tasks.text_labels.settings import ClassificationSettings

NAME_COPIES = 2  # a label's name counts as so many rows
LABEL_NAME = "made from labels' names"


class TextFeaturizer(Featurizer[Example]):
    def __init__(
        self,
        backbone: Backbone,
        settings: ClassificationSettings,
        kind: Kind,
        takes_pairs: bool,
        prompt: str = "",
    ) -> None:
        self._prompt = prompt
        self._backbone = backbone
        self._settings = settings
        self._kind = kind
        self._takes_pairs = takes_pairs
        self.layout = Layout((FIRST_SEGMENT_LENGTH, Field("targets", "float32", len(kind.targets(None)))))

    def fingerprint(self) -> Json:
        return [self.token_fingerprint, dataclasses.asdict(self._kind.labels)]

    @property
    def token_fingerprint(self) -> Json:
        """Of all that decides a text's tokens."""
        cutting = [self._settings.max_length, self._settings.eval_length, self._settings.keep]
        return [self._backbone.token_fingerprint, self._takes_pairs, self._prompt, cutting]

    def added_examples(self) -> Sequence[Example]:
        """Each label's name and description as rows: `card_arrival` becomes "card arrival".

        A number says nothing.
        """
        labels = self._kind.labels
        if not (self._settings.label_names or labels.descriptions) or self._takes_pairs:
            return []
        texts = {
            name: re.sub(r"[\s_./-]+|(?<=[a-z])(?=[A-Z])", " ", name).strip() for name in self._kind.classes
        }
        worded = {
            name: text
            for name, text in texts.items()
            if not re.fullmatch(r"(?i)(label|class)?[\d\s]*|.", text) and name != labels.no_class
        }
        rows = [*worded.items(), *((name, text) for name, text in labels.descriptions.items() if text)]
        return [TextExample(name, text, None, name, LABEL_NAME) for name, text in rows] * NAME_COPIES

    def featurize(self, examples: Sequence[Example], split: Split) -> Iterator[Encoded]:
        max_length = self._settings.length_for(training=split.is_train)
        tokenized = self._tokenized([each for each in examples if isinstance(each, TextExample)], max_length)
        for example in examples:
            if isinstance(example, TextExample):
                encoded = self._encoded(*next(tokenized), text_of(example))
                encoded.metadata |= {"was_suggested": True} if example.was_suggested else {}
                yield encoded
            else:
                self._backbone.check_tokens(example.tokens, max_length, example.where)
                yield self._encoded(example, 0, text_of(example))

    def _tokenized(
        self, examples: Sequence[TextExample], max_length: int
    ) -> Iterator[tuple[TokenExample, int]]:
        """Each with the number of tokens that were cut from it."""
        tokenizer, keep = self._backbone.tokenizer, self._settings.keep
        texts = tokenizer.encode([self._prompt + example.text for example in examples])
        pairs = (
            tokenizer.encode([each.pair or "" for each in examples])
            if self._takes_pairs
            else [[]] * len(texts)
        )
        between = tokenizer.between if self._takes_pairs else []
        room = max_length - len(tokenizer.start + between + tokenizer.end)
        for example, text, pair in zip(examples, texts, pairs, strict=True):
            first, second = truncation.cut_pair(text, pair, room, keep)
            tokens = tokenizer.start + first + between + second + tokenizer.end
            second_segment = len(second) + len(tokenizer.end) if self._takes_pairs else 0
            removed = len(text) + len(pair) - len(first) - len(second)
            yield (
                TokenExample(example.id, tokens, len(tokens) - second_segment, example.label, example.where),
                removed,
            )

    def _encoded(self, example: TokenExample, removed: int, text: str) -> Encoded:
        gold = None if example.label is None else self._kind.gold(example.label, example.where)
        feature: Feature = {
            "tokens": example.tokens,
            "first_segment_length": [example.first_segment_length],
            "targets": self._kind.targets(gold),
        }
        warnings = {"truncated": removed, NO_TEXT: not text, NO_ID: not example.id}
        warnings[LABEL_NAME] = example.where == LABEL_NAME
        return Encoded(
            features=[feature],
            metadata={"id": example.id} | ({} if gold is None else {"gold": gold}),
            length=len(example.tokens) + removed,
            labelled=gold is not None,
            classes=[] if gold is None else self._kind.names_in(gold),
            warnings=[warning for warning, applies in warnings.items() if applies],
            token_counts=self._backbone.tokenizer.count_tokens(example.tokens),
        )
