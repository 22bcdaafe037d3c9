"""Wrong answers in their contexts, and the scores by the kind of question."""

import re
from collections.abc import Sequence

from experiments.tasks import findings
from experiments.tasks.findings import MAX_CASES, Case, Findings, Mistake, Section
from experiments.tasks.qa.questions import Question
from experiments.tasks.squad.scorer import Answer, SquadScorer

_QUESTION_WORD = re.compile(r"\b(how (many|much)|how|what|when|where|which|who|why)", re.IGNORECASE)


def review(scorer: SquadScorer, questions: Sequence[Question | None], answers: Sequence[Answer]) -> Findings:
    scores = {metric.name: metric.score for metric in scorer.metrics if metric.score}
    f1, outcomes = [scorer.marks(each)[1] for each in answers], [_outcome(scorer, each) for each in answers]
    wrong = sorted(
        (index for index, own in enumerate(outcomes) if own != "right"),
        key=lambda index: (f1[index], -abs(answers[index]["score"])),
    )
    kinds = [
        found[0].lower() if (found := _QUESTION_WORD.search(each["question"])) else "other"
        for each in answers
    ]

    places = findings.places_of(questions)

    def case(index: int) -> Case:
        question, answer = questions[index], answers[index]
        context, text = question.context if question else "", answer["answer"] or ""
        gold = next(
            ((start, start + len(own)) for own, start in (question and question.answers) or () if start >= 0),
            None,
        )
        start = context.find(text) if text else -1  # files keep only the answer's text
        passages = findings.marked(context, gold, (start, start + len(text)) if start >= 0 else None)
        facts = {
            "type": outcomes[index],
            "gold": " / ".join(dict.fromkeys(answer["gold"])) or "(none)",
            "predicted": findings.shortened(text) or "(none)",
        }
        return Case(
            passages,
            facts | places[index] | {"id": answer["id"]},
            findings.shortened(answer["question"]),
            {"outcome": [outcomes[index]]},
        )

    sections = [
        Section("By type of answer", table=findings.by_group("outcome", outcomes, answers, scores)),
        Section("By type of question", table=findings.by_group("question", kinds, answers, scores)),
        Section(
            "Wrong answers",
            f"{len(wrong):,} of {len(answers):,} answers do not match "
            f"exactly.{findings.shown_of(len(wrong))}",
            cases=list(map(case, wrong[:MAX_CASES])),
        ),
        findings.by_length(
            [each.context if each else "" for each in questions], answers, scorer.metrics[0], "Contexts"
        ),
    ]
    mistakes = [
        Mistake(row, answer["id"], answer["question"], " / ".join(answer["gold"]), answer["answer"], None)
        for row, answer in zip(wrong, map(answers.__getitem__, wrong), strict=True)
    ]
    return Findings(sections, mistakes)


def _outcome(scorer: SquadScorer, answer: Answer) -> str:
    exact, f1 = scorer.marks(answer)
    if exact:
        return "right"
    if not (answer["gold"] and answer["answer"]):
        return "missed" if answer["gold"] else "answered, though there is no answer"
    return "wrong boundary" if f1 else "wrong span"
