"""Natural Questions' answers in their paragraphs, by the type of the gold answer."""

from collections import Counter
from collections.abc import Sequence

from experiments.tasks import findings
from experiments.tasks.findings import MAX_CASES, Case, Findings, Mistake, Section
from experiments.tasks.nq import decoding, scoring
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.pages import Page, PageAnswer, Unparsed
from experiments.tasks.nq.reader import page_of
from experiments.tasks.qa.text_marks import first_place


def review(
    _: object, examples: Sequence[Unparsed | OwnQuestion | None], answers: Sequence[PageAnswer]
) -> Findings:
    counts: dict[str, Counter[str]] = {}
    cases, mistakes = [], []
    places = findings.places_of([getattr(example, "question", None) for example in examples])
    for row, (example, answer) in enumerate(zip(examples, answers, strict=True)):
        if example is None or not (page := page_of(example)).annotations:
            continue
        outcomes = (scoring.outcomes([answer | {"gold": page.annotations}], kind) for kind in scoring.KINDS)
        is_right, has_gold = zip(*(outcome[0, :2] for outcome in outcomes), strict=True)
        kind, gold = _gold(page, *has_gold)
        counts.setdefault(kind, Counter()).update(examples=1, long=int(is_right[0]), short=int(is_right[1]))
        name, long, short = (
            page.row.id if page.row else page.id,
            answer["long_answer_text"],
            answer["short_answer_text"],
        )
        if is_wrong := is_right != has_gold:
            mistakes.append(Mistake(row, name, page.question, gold, short or long, None))
        facts = {
            "type": kind,
            "outcome": "wrong" if is_wrong else "no gold to match" if kind == "no answer" else "right",
            "gold": findings.shortened(gold) or "(none)",
            "predicted": short or "(long only)",
            "score": answer["long_answer_score"],
            "id": str(name),
        }
        passages = findings.marked(long, first_place(gold, long), first_place(short, long))
        cases.append(Case(passages, facts | places[row], findings.shortened(page.question), {"type": [kind]}))
    table = [(kind, *count.values()) for kind, count in counts.items()]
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
            cases=sorted(cases, key=lambda case: case.facts["outcome"] != "wrong")[:MAX_CASES],
        ),
    ]
    return Findings(sections, mistakes)


def _gold(page: Page, has_long: bool, has_short: bool) -> tuple[str, str]:
    """The type and the text of the page's fullest answer."""
    gold = max(
        page.annotations, key=lambda gold: [bool(scoring.answer_of(gold, kind)) for kind in ("short", "long")]
    )
    if has_short and gold["yes_no_answer"] != "NONE":
        return "yes or no", gold["yes_no_answer"]
    if not (has_short or has_long):
        return "no answer", ""
    span = (gold["short_answers"] or [gold["long_answer"]])[0]
    words = decoding.plain_text(page.tokens[span["start_token"] : span["end_token"]])
    return "short" if has_short else "long only", page.row.answers[0][
        0
    ] if page.row and page.row.answers else words
