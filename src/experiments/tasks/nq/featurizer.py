"""BERT-joint's features: a page's candidates, marked and joined, under sliding windows."""

import bisect
import enum
import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from experiments.core.errors import UserError
from experiments.core.json_values import Json, JsonObject
from experiments.datasets.examples import NO_TEXT, Encoded, Skipped, Split
from experiments.features.featurizer import Featurizer
from experiments.features.layout import FIRST_SEGMENT_LENGTH, Feature, Field, Layout
from experiments.models.backbone import Backbone
from experiments.models.tokenizer import Tokenizer
from experiments.readers.tfrecords import Record
from experiments.tasks.nq import pages, scoring
from experiments.tasks.nq.markers import Markers
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.pages import Annotation, Page
from experiments.tasks.nq.ranker import Ranker
from experiments.tasks.nq.reader import Example, holds_records, page_of
from experiments.tasks.nq.settings import NqSettings
from experiments.tasks.qa import windows
from experiments.tasks.qa.windows import Window

_KINDS = {"<p>": "Paragraph", "<table>": "Table", "<ul>": "List", "<ol>": "List", "<dl>": "List"}
GOLD_DROPPED = "with the answer in a candidate that was left out"
RANKER_MISSED = "with the answer in a candidate that the ranker missed"
MARKERS_BEFORE = 2  # each candidate


class AnswerType(enum.IntEnum):
    UNKNOWN = 0
    YES = 1
    NO = 2
    SHORT = 3
    LONG = 4


class Answer(NamedTuple):
    type: AnswerType
    first: int  # pieces of the document, both included
    last: int


class Candidate(NamedTuple):
    number: int  # among the page's
    marker: str  # its kind, and its number among those
    places: list[int]  # of its words on the page
    relevance: float = 0.0  # by the ranker


class Context(NamedTuple):
    """A candidate that the document holds."""

    start_token: int  # on the page
    end_token: int
    first_piece: int  # of its text, without its markers
    end_piece: int
    candidate: int
    relevance: float


@dataclass
class Document:
    pieces: list[int] = field(default_factory=list)
    token_of_piece: list[int] = field(default_factory=list)  # on the page; -1 for a marker
    contexts: list[Context] = field(default_factory=list)
    is_cut: bool = False

    def pieces_of(self, context: Context, start_token: int, end_token: int) -> tuple[int, int] | None:
        bounds = context.first_piece, context.end_piece
        first = bisect.bisect_left(self.token_of_piece, start_token, *bounds)
        end = bisect.bisect_left(self.token_of_piece, end_token, *bounds)
        return (first, end - 1) if first < end else None


@dataclass(frozen=True)
class NqFeaturizer(Featurizer[Example]):
    """Small enough to send to worker processes."""

    backbone: Backbone
    markers: Markers
    settings: NqSettings
    seed: int
    ranker: Ranker | None = None

    layout = Layout((FIRST_SEGMENT_LENGTH, Field("targets", size=3)))  # the answer's start, end and type
    shard_size = 64

    @property
    def tokenizer(self) -> Tokenizer:
        return self.backbone.tokenizer

    def fingerprint(self) -> Json:
        return [self.backbone.token_fingerprint, self.ranker and self.ranker.fingerprint]

    def wants_workers(self, split: Split) -> bool:
        return not (self.ranker or holds_records(split))  # a ranker uses every core by itself

    def featurize(self, examples: Sequence[Example], split: Split) -> Iterator[Encoded | Skipped]:
        """Questions on one page are taken together, so that it is split once."""
        texts = [each.question.context if isinstance(each, OwnQuestion) else "" for each in examples]
        order = sorted(range(len(examples)), key=texts.__getitem__)
        done = {index: self._of_example(examples[index], split.is_train) for index in order}
        return iter([done[index] for index in range(len(examples))])

    def _of_example(self, example: Example, is_train: bool) -> Encoded | Skipped:
        if isinstance(example, Record):
            return self._of_record(example, is_train)
        page = page_of(example)
        is_lost = any(each["long_answer"]["start_token"] == len(page.tokens) for each in page.annotations)
        if is_train and page.row and is_lost:
            return Skipped("questions whose answer is in no paragraph, table or list", page.row.where)
        if is_train and page.row and not page.annotations:
            return Skipped("questions without a column for answers", page.row.where)
        return self.of_page(page, is_train)

    def _of_record(self, record: Record, is_train: bool) -> Encoded:
        if self.markers.extra_words:
            raise UserError(
                f"{record.where}: BERT-joint's records need an uncased BERT's vocabulary, "
                f"which {self.backbone.name} lacks."
            )
        tokens, first_segment_length = record.tokens()
        self.backbone.check_tokens(tokens, self.settings.length_for(training=is_train), record.where)
        start, end, kind = (
            record.values(name)[0] for name in ("start_positions", "end_positions", "answer_types")
        )
        if not (0 <= start < len(tokens) and 0 <= end < len(tokens) and 0 <= kind < len(AnswerType)):
            raise UserError(
                f"{record.where}: its answer ({start} to {end}, type {kind}) lies outside its tokens."
            )
        feature: Feature = {
            "tokens": tokens,
            "first_segment_length": [first_segment_length],
            "targets": [start, end, kind],
        }
        return Encoded([feature], {"id": record.values("unique_ids")[0]}, len(tokens))

    def of_page(self, page: Page, is_train: bool) -> Encoded:
        max_length = self.settings.length_for(training=is_train)
        annotation = chosen_annotation(page.annotations)
        ranked = self._ranked(page, is_train) if self.ranker else None
        was_read = None if ranked is None else _holds_gold(page, ranked[: self.settings.top_candidates])
        if ranked and annotation and is_train:  # the reader learns from the gold, wherever it was ranked
            ranked.sort(key=lambda each: not _is_around(page, each, annotation))
        document = self.document(page, ranked and ranked[: self.settings.top_candidates])
        question = [self.markers["[Q]"], *self.tokenizer.encode([page.question])[0]]
        query = question[-self.settings.query_room(max_length) :]
        slid = self._windows(query, document, max_length)
        answer = annotation and locate_answer(annotation, document)
        warnings = ["truncated"] if document.is_cut or len(query) < len(question) else []
        if not (page.question and document.contexts):
            warnings.append(NO_TEXT)
        if was_read is False:
            warnings.append(RANKER_MISSED)
        elif annotation and not answer:
            warnings.append(GOLD_DROPPED)
        elif answer and not any(window.holds(answer.first, answer.last) for window in slid):
            warnings.append("with an answer that no window holds whole")
        # The page's own generator: its windows do not depend on its neighbours or on the sharding.
        chance = random.Random(f"{self.seed} {page.id}")
        features = []
        for window in slid:
            targets = [0, 0, AnswerType.UNKNOWN]
            if answer and window.holds(answer.first, answer.last):
                targets = [window.position(answer.first), window.position(answer.last), answer.type]
            elif is_train and chance.random() >= self.settings.include_unknowns:
                continue
            features.append(windows.feature(self.tokenizer, query, document.pieces, window, targets))
        return Encoded(
            features=features,
            metadata={} if is_train else _metadata(page, document, slid) | {"was_read": was_read},
            length=slid[0].offset + len(document.pieces) + 1,
            labelled=bool(page.annotations),
            warnings=warnings,
        )

    def _windows(self, query: list[int], document: Document, max_length: int) -> list[Window]:
        """Ranked candidates are no neighbours, so each is read by itself."""
        stretches = [(0, len(document.pieces))]
        if self.ranker and document.contexts:
            stretches = [(each.first_piece - MARKERS_BEFORE, each.end_piece) for each in document.contexts]
        return [
            window._replace(start=start + window.start)
            for start, end in stretches
            for window in windows.slide(
                self.tokenizer, query, end - start, max_length, self.settings.doc_stride
            )
        ]

    def _candidates(self, page: Page) -> Iterator[Candidate]:
        seen = Counter[str]()
        for index, candidate in enumerate(page.candidates):
            if self.settings.skip_nested_contexts and not candidate["top_level"]:
                continue
            start, end = candidate["start_token"], candidate["end_token"]
            places = [
                place
                for place in range(start, end)
                if page.tokens[place] and not pages.is_html(page.tokens[place])
            ]
            if places:
                kind = _KINDS.get(page.tokens[start].lower(), "Other")
                seen[kind] += 1
                yield Candidate(index, f"[{kind}={min(seen[kind], self.settings.max_position)}]", places)

    def _ranked(self, page: Page, is_train: bool) -> list[Candidate]:
        """The best first. Training needs no scores where every candidate is read."""
        assert self.ranker
        candidates = list(self._candidates(page))
        if is_train and len(candidates) <= self.settings.top_candidates:
            return candidates
        words = [[page.tokens[place] for place in each.places] for each in candidates]
        scores = self.ranker.scores(page.question, words)
        scored = [each._replace(relevance=score) for each, score in zip(candidates, scores, strict=True)]
        return sorted(scored, key=lambda each: -each.relevance)

    def document(self, page: Page, chosen: Sequence[Candidate] | None = None) -> Document:
        """Of the chosen candidates, or else of the page's first."""
        document = Document([self.markers["[ContextId=-1]"], self.markers["[NoLongAnswer]"]], [-1, -1])
        if chosen is None:
            chosen = list(itertools.islice(self._candidates(page), self.settings.max_contexts))
            document.is_cut = len(chosen) == self.settings.max_contexts
            chosen = chosen[: self.settings.max_contexts - 1]
        for index, marker, places, relevance in sorted(chosen):
            document.pieces += [self.markers[f"[ContextId={index}]"], self.markers[marker]]
            document.token_of_piece += [-1] * MARKERS_BEFORE
            first_piece = len(document.pieces)
            words = self.tokenizer.encode_words([page.tokens[place] for place in places])
            document.pieces += itertools.chain.from_iterable(words)
            document.token_of_piece += [
                place for place, word in zip(places, words, strict=True) for _ in word
            ]
            start, end = page.candidates[index]["start_token"], page.candidates[index]["end_token"]
            document.contexts.append(Context(start, end, first_piece, len(document.pieces), index, relevance))
        return document


def _is_around(page: Page, candidate: Candidate, annotation: Annotation) -> bool:
    own, long = page.candidates[candidate.number], annotation["long_answer"]
    return bool(own["start_token"] <= long["start_token"] and long["end_token"] <= own["end_token"])


def _holds_gold(page: Page, candidates: Sequence[Candidate]) -> bool | None:
    """None if the page has no long answer."""
    answered = [each for each in page.annotations if each["long_answer"]["start_token"] >= 0]
    if not answered or len(answered) < scoring.votes_needed(page.annotations):
        return None
    return any(_is_around(page, candidate, each) for candidate in candidates for each in answered)


def chosen_annotation(annotations: Sequence[Annotation]) -> Annotation | None:
    """Of those with a long answer, the first on the page that has a short one too; else the first."""
    answered = [each for each in annotations if each["long_answer"]["start_token"] >= 0]
    return min(
        answered,
        key=lambda each: (not each["short_answers"], each["long_answer"]["start_token"]),
        default=None,
    )


def locate_answer(annotation: Annotation, document: Document) -> Answer | None:
    """By the page's own token numbers, so that it is where its text is, or nowhere.

    The gold candidate may be nested in one that was kept, whose text then stands for it.
    """
    long, shorts = annotation["long_answer"], annotation["short_answers"]
    around = [
        c
        for c in document.contexts
        if c.start_token <= long["start_token"] and long["end_token"] <= c.end_token
    ]
    if not around:
        return None
    context = min(around, key=lambda each: each.end_token - each.start_token)
    if shorts:
        start, end = min(span["start_token"] for span in shorts), max(span["end_token"] for span in shorts)
        kind = AnswerType.SHORT
    else:
        start, end = long["start_token"], long["end_token"]
        kind = {"YES": AnswerType.YES, "NO": AnswerType.NO}.get(annotation["yes_no_answer"], AnswerType.LONG)
    pieces = document.pieces_of(context, start, end)
    return Answer(kind, *pieces) if pieces else None


def _metadata(page: Page, document: Document, slid: list[Window]) -> JsonObject:
    metadata = {
        "id": page.id,
        "question": page.question,
        "windows": slid,
        "token_of_piece": document.token_of_piece,
        "contexts": document.contexts,
        "gold": page.annotations,
        "words": [page.tokens[each.start_token : each.end_token] for each in document.contexts],
    }
    if not (page.source and page.row):
        return metadata
    blocks = []
    for context in document.contexts:
        block = page.source.blocks[context.candidate]
        words = [(*span, *block.in_source(*span)) for span in page.source.words[context.candidate]]
        blocks.append({"text": block.text, "start": block.start, "end": block.end, "words": words})
    answers = [text for text, _ in page.row.answers or ()]
    return metadata | {"own": {"id": page.row.id, "blocks": blocks, "answers": answers}}
