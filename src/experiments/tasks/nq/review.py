"""Natural Questions' answers in their paragraphs, by the type of the gold answer."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from experiments.tasks import findings
from experiments.tasks.findings import MAX_CASES, Case, Findings, Mistake, Section
from experiments.tasks.nq import pages, scoring
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.pages import Annotation, Page, PageAnswer, Span, Unparsed
from experiments.tasks.nq.reader import page_of


def review(unparsed: Sequence[Unparsed | OwnQuestion | None], answers: Sequence[PageAnswer]) -> Findings:
    rows: dict[str, Counter[str]] = {}
    cases, mistakes = [], []
    places = findings.places_of(
        [each.question if isinstance(each, OwnQuestion) else None for each in unparsed]
    )
    for row, (source, stored, place) in enumerate(zip(unparsed, answers, places, strict=True)):
        if source is None or not (page := page_of(source)).annotations:
            continue
        answer = stored | {"gold": page.annotations}
        is_right, has_gold = zip(
            *(scoring.outcomes([answer], kind)[0, :2] for kind in ("long", "short")), strict=True
        )
        gold = max(
            page.annotations, key=lambda each: (_has_short(each), each["long_answer"]["start_token"] >= 0)
        )
        kind = (
            ("yes or no" if gold["yes_no_answer"] != "NONE" else "short")
            if has_gold[1]
            else "long only"
            if has_gold[0]
            else "no answer"
        )
        rows.setdefault(kind, Counter()).update(examples=1, long=int(is_right[0]), short=int(is_right[1]))
        gold_text = _words(page, (gold["short_answers"] or [gold["long_answer"]])[0]) if any(has_gold) else ""
        if gold["yes_no_answer"] != "NONE" and has_gold[1]:
            gold_text = gold["yes_no_answer"]
        if page.row and page.row.answers:
            gold_text = page.row.answers[0][0]
        is_wrong = is_right != has_gold
        if is_wrong:
            predicted = answer["short_answer_text"] or answer["long_answer_text"]
            mistakes.append(
                Mistake(row, page.row.id if page.row else page.id, page.question, gold_text, predicted, None)
            )
        case = _case(page, answer, kind, gold_text, is_wrong)
        cases.append(
            (not is_wrong, dataclasses.replace(case, facts={**case.facts, **place}, groups={"type": [kind]}))
        )
    table = [(kind, own["examples"], own["long"], own["short"]) for kind, own in rows.items()]
    sections = [
        Section(
            "By type of gold answer",
            "These counts use no threshold: the model answers every question, "
            "and the official score then keeps the surest.",
            table=[("type", "examples", "long answer right", "short answer right"), *table],
        ),
        Section(
            "Answers",
            "The predicted long answer, with the short one marked. "
            f"Wrong ones come first.{findings.shown_of(len(cases))}",
            cases=[case for _, case in sorted(cases, key=lambda each: each[0])[:MAX_CASES]],
        ),
    ]
    return Findings(sections, mistakes)


def _has_short(annotation: Annotation) -> bool:
    return bool(annotation["short_answers"]) or annotation["yes_no_answer"] != "NONE"


def _words(page: Page, span: Span) -> str:
    tokens = page.tokens[max(0, span["start_token"]) : max(0, span["end_token"])]
    return " ".join(token for token in tokens if not pages.is_html(token))


def _case(page: Page, answer: PageAnswer, kind: str, gold: str, is_wrong: bool) -> Case:
    long, short = answer["long_answer_text"], answer["short_answer_text"]
    spans = [
        (long.find(text), long.find(text) + len(text)) if text and text in long else None
        for text in (gold, short)
    ]
    facts = {
        "type": kind,
        "outcome": "wrong" if is_wrong else "no gold to match" if kind == "no answer" else "right",
    }
    answers = {
        "gold": findings.shortened(gold) or "(none)",
        "predicted": short or "(long only)",
        "score": answer["long_answer_score"],
    }
    return Case(
        findings.marked(long, *spans),
        facts | answers | {"id": page.row.id if page.row else str(page.id)},
        findings.shortened(page.question),
    )
