"""A tagger's mistakes, marked in their text and sorted into four kinds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from experiments.core.json_values import JsonObject
from experiments.tasks import confidence, findings
from experiments.tasks.findings import MAX_CASES, Case, Findings, Mistake, Passage, Section
from experiments.tasks.ner import tags as tagging
from experiments.tasks.ner.scorer import NerScorer, Tagged
from experiments.tasks.ner.tags import Chunk

KINDS = {
    "wrong type": "the right words, as another type",
    "wrong boundary": "an entity that only overlaps the gold one",
    "missed": "a gold entity where the model finds nothing",
    "spurious": "an entity where the gold has none",
}
CONTEXT = 15  # words on either side of a mistake


class Error(NamedTuple):
    row: int
    kind: str
    document: Tagged
    gold: Chunk | None
    predicted: Chunk | None
    confidence: float | None


def review(scorer: NerScorer, sources: Sequence[object], documents: Sequence[Tagged]) -> Findings:
    places = findings.places_of(sources)
    errors = sorted(
        (error for row, document in enumerate(documents) for error in _errors(row, document)),
        key=lambda error: -(error.confidence or 0),
    )
    counts, by_type = Counter(error.kind for error in errors), scorer.score(documents)["per_class"]
    sure = [entity["confidence"] for each in documents for entity in each["entities"]]
    is_right = [
        chunk in gold
        for each in documents
        for gold in [set(tagging.chunks(each["gold"]))]
        for chunk in tagging.chunks(each["tags"])
    ]
    trust = confidence.review(sure, is_right, "entities") if sure else Findings()
    keys = ("f1", "precision", "recall", "examples")
    rows = sorted(
        ((kind, *(own[key] for key in keys)) for kind, own in by_type.items()), key=lambda row: row[1]
    )
    sections = [
        Section(
            "Kinds of mistakes",
            table=[
                ("kind", "count", "meaning"),
                *((kind, counts[kind], text) for kind, text in KINDS.items()),
            ],
        ),
        Section("By type", "The weakest come first.", table=[("type", *keys[:3], "entities"), *rows]),
        Section(
            "Mistakes",
            "The surest come first, "
            f"since there the gold is likeliest to be wrong.{findings.shown_of(len(errors))}",
            cases=[_case(each, places[each.row]) for each in errors[:MAX_CASES]],
        ),
        findings.by_length([" ".join(each["tokens"]) for each in documents], documents, scorer.metrics[0]),
        *trust.sections,
    ]
    mistakes = [
        Mistake(
            each.row,
            each.document["id"],
            "".join(own.text for own in _case(each, {}).passages),
            _spelled(each.document, each.gold),
            _spelled(each.document, each.predicted),
            each.confidence,
        )
        for each in errors
    ]
    advice = [
        f"The commonest mistake is {kind!r}. Add examples of the weakest type, {rows[0][0]!r}."
        for kind, _ in counts.most_common(1)
    ]
    return Findings(
        sections, mistakes, advice, trust.figures | {"mistakes": {kind: counts[kind] for kind in KINDS}}
    )


def _errors(row: int, document: Tagged) -> Iterator[Error]:
    gold, predicted = tagging.chunks(document["gold"]), tagging.chunks(document["tags"])
    gold_at = {word: chunk for chunk in gold for word in range(chunk.first, chunk.end)}
    touched = set()
    for chunk, entity in zip(predicted, document["entities"], strict=True):
        overlapping = [gold_at[word] for word in range(chunk.first, chunk.end) if word in gold_at]
        touched.update(overlapping)
        nearest = overlapping[0] if overlapping else None
        if nearest != chunk:
            kind = (
                "spurious" if not nearest else "wrong type" if nearest[1:] == chunk[1:] else "wrong boundary"
            )
            yield Error(row, kind, document, nearest, chunk, entity["confidence"])
    yield from (Error(row, "missed", document, chunk, None, None) for chunk in gold if chunk not in touched)


def _spelled(document: Tagged, chunk: Chunk | None) -> str:
    return f"{' '.join(document['tokens'][chunk.first : chunk.end])} ({chunk.type})" if chunk else ""


def _case(error: Error, place: JsonObject) -> Case:
    words, both = error.document["tokens"], [each for each in (error.gold, error.predicted) if each]
    first = max(0, min(each.first for each in both) - CONTEXT)
    shown = words[first : max(each.end for each in both) + CONTEXT]

    def span(chunk: Chunk | None) -> tuple[int, int] | None:
        if chunk is None:
            return None
        return sum(len(word) + 1 for word in words[first : chunk.first]), len(
            " ".join(words[first : chunk.end])
        )

    passages: list[Passage] = findings.marked(" ".join(shown), span(error.gold), span(error.predicted))
    gold, predicted = (
        findings.shortened(_spelled(error.document, each)) or "(none)"
        for each in (error.gold, error.predicted)
    )
    sure = {} if error.confidence is None else {"confidence": error.confidence}
    return Case(
        passages,
        {
            "kind": error.kind,
            "gold": gold,
            "predicted": predicted,
            **sure,
            **place,
            "id": error.document["id"],
        },
        groups={"kind": [error.kind], "type": [each.type for each in both]},
    )
