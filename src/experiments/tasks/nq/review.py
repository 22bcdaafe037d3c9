"""Natural Questions' answers in their paragraphs, by the type of the gold answer."""

from collections import Counter
from collections.abc import Sequence

from experiments.tasks import findings
from experiments.tasks.findings import MAX_CASES, NOTHING, Caption, Case, Findings, Mistake, Section
from experiments.tasks.nq import decoding, scoring
from experiments.tasks.nq.own_pages import OwnQuestion
from experiments.tasks.nq.pages import Page, PageAnswer, Unparsed
from experiments.tasks.nq.reader import page_of
from experiments.tasks.nq.scorer import text_f1
from experiments.tasks.qa.text_marks import first_place


def review(
    _: object, examples: Sequence[Unparsed | OwnQuestion | None], answers: Sequence[PageAnswer]
) -> Findings:
    counts: dict[str, Counter[str]] = {}
    cases, mistakes = [], []
    places = findings.places_of(examples)
    for row, (example, answer) in enumerate(zip(examples, answers, strict=True)):
        if example is None or not (page := page_of(example)).annotations:
            continue
        judged = [answer | {"gold": page.annotations}]
        outcomes = (scoring.given_outcomes(judged, kind) for kind in scoring.KINDS)
        is_right, has_gold = zip(*(outcome[0, :2] for outcome in outcomes), strict=True)
        kind, gold = _gold(page, *has_gold)
        tally = {"examples": 1, "long answer right": int(is_right[0]), "short answer right": int(is_right[1])}
        tally |= {"declined": int(not answer["has_answer"])} if page.row else {}
        counts.setdefault(kind, Counter()).update(tally)
        name, long, short = (
            page.row.id if page.row else page.id,
            answer["long_answer_text"],
            answer["short_answer_text"],
        )
        is_wrong, outcome = is_right != has_gold, "no gold to match" if kind == "no answer" else "right"
        if page.row:  # as the main metric has it
            is_wrong, outcome = text_f1(short, [text for text, _ in page.row.answers or ()]) < 1, "right"
        if is_wrong:
            mistakes.append(Mistake(row, name, page.question, gold, short or long, answer.get("confidence")))
        facts = {
            "type": Caption(kind),
            "outcome": Caption("wrong" if is_wrong else outcome),
            "gold": gold or NOTHING,
            "predicted": short or (Caption("(long only)") if long else NOTHING),
            "score": answer["long_answer_score"],
            "id": str(name),
        }
        start = answer.get("start_in_long")
        predicted = first_place(short, long) if start is None else (start, start + len(short))
        passages = findings.marked(long, predicted if gold == short else first_place(gold, long), predicted)
        cases.append(Case(passages, facts | places[row], page.question, {"type": [kind]}))
    columns = next(iter(counts.values()), Counter())
    table = [(kind, *count.values()) for kind, count in counts.items()]
    sections = [
        Section(
            "By type of gold answer",
            "These counts are of the answers that the model gives."
            if "declined" in columns
            else "These counts use no threshold: the model answers every question, "
            "and the official score then keeps the surest.",
            table=[("type", *columns), *table],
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
