"""Does task=nq learn from real text? On NQ-format pages derived from SQuAD 2.0, split by article."""

import json
import random
import re

from commands import DATA, OUTPUTS, nq_page, train

PARAGRAPHS_PER_PAGE = 4
WORD = re.compile(r"\w+|[^\w\s]")


def pages(articles):
    """A question's own paragraph, at a random place among others of its article."""
    chance = random.Random(0)
    for article in articles:
        texts = [paragraph["context"] for paragraph in article["paragraphs"]]
        for paragraph in article["paragraphs"]:
            words = list(WORD.finditer(paragraph["context"]))
            for question in paragraph["qas"]:
                chosen = chance.sample(
                    [text for text in texts if text != paragraph["context"]], PARAGRAPHS_PER_PAGE - 1
                )
                chosen.insert(place := chance.randrange(PARAGRAPHS_PER_PAGE), paragraph["context"])
                answer = []
                for each in question["answers"][:1]:
                    start, end = each["answer_start"], each["answer_start"] + len(each["text"])
                    inside = [n for n, word in enumerate(words) if word.end() > start and word.start() < end]
                    answer = [place, (inside[0], inside[-1] + 1)]
                yield nq_page(
                    int(question["id"][-15:], 16) ^ chance.getrandbits(60),
                    question["question"],
                    map(WORD.findall, chosen),
                    *answer,
                )


def main():
    articles = json.loads((DATA / "squad/dev-v2.0-half.json").read_text())["data"]
    folder = OUTPUTS / "nq_derived_data"
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in {"train": articles[:13], "dev": articles[13:]}.items():
        (folder / f"{name}.jsonl").write_text("".join(pages(own)))
    settings = (
        "task=nq model=bert_tiny task.max_length=192 task.include_unknowns=0.05 trainer.batch_size=16 "
        "trainer.eval_every=100000"
    )
    for epochs in (0, 4):
        scores = train(*settings.split(), f"data.path={folder}", f"trainer.epochs={epochs}")["eval"]
        long, short = (scores[f"{kind}-best-threshold-f1"] for kind in ("long", "short"))
        print(
            f"{epochs} epochs, {scores['examples']} pages: long F1 {long:.3f}, short F1 {short:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
