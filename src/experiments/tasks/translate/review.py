"""The best and the worst translations."""

from collections.abc import Sequence

from experiments.tasks import findings
from experiments.tasks.findings import Case, Findings, Mistake, Section
from experiments.tasks.translate.scorer import BleuScorer, Translation

BEST, WORST = 20, 200


def review(scorer: BleuScorer, translations: Sequence[Translation]) -> Findings:
    from sacrebleu.metrics import CHRF

    measure = CHRF()  # unlike BLEU, it means something for a single sentence
    scores = [measure.sentence_score(each["translation"], [each["gold"]]).score for each in translations]
    order = sorted(range(len(scores)), key=scores.__getitem__)

    def case(index: int) -> Case:
        each = translations[index]
        sides = {
            "reference": findings.shortened(each["gold"]),
            "translation": findings.shortened(each["translation"]),
        }
        return findings.of_text(each["source"], **sides, chrF=scores[index], line=index + 1)

    sections = [
        Section(
            "Worst sentences",
            "By chrF, which compares runs of characters with the reference.",
            cases=list(map(case, order[:WORST])),
        ),
        Section("Best sentences", cases=list(map(case, order[: -BEST - 1 : -1]))),
        findings.by_length(
            [each["source"] for each in translations], translations, scorer.metrics[0], "Sources"
        ),
    ]
    differing = [
        (index, each) for index in order if (each := translations[index])["translation"] != each["gold"]
    ]
    return Findings(
        sections,
        [
            Mistake(index, index, each["source"], each["gold"], each["translation"], None)
            for index, each in differing
        ],
    )
