"""`recipe=nq_cpu` on pages derived from QED's paragraphs. None of this is the official NQ score.

It uses all 7,167 training questions, less those that share a paragraph with the validation or the dev set.
Stop it at any time: the same command goes on from the run's last checkpoint.
`python benchmarks/nq_cpu.py TRAINING PAGES GOLD` takes only so many questions for training, for the derived
dev pages and for the dev set's gold paragraphs. Each number is optional.
"""

import json
import random
import sys
import time

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import experiments
from experiments.features.tally import Tally
from experiments.tasks.qa import text_marks

from commands import DATA, OUTPUTS, evaluate

FOLDER = OUTPUTS / "nq_cpu_data"
REAL_PAGES = f"data.eval={DATA / 'nq/nq-dev-10.jsonl.gz'}"
VALIDATION_QUESTIONS = 200
WITHOUT_ANSWER = 0.15  # so many more pages lack their gold paragraph
NEAR_COPY = 0.7  # the cosine from which a paragraph may be another version of the gold one


def rows_in(pattern):
    files = sorted((DATA / "nq_qed").glob(pattern))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def answers_of(row):
    """As characters of the paragraph. Each annotator's spans are joined into one."""
    annotators = [
        [(span["start"], span["end"]) for span in own] for own in row.get("original_nq_answers", [])
    ]
    return [(min(own)[0], max(own)[1]) for own in annotators or [row["answer_spans"]] if own]


def pages(rows, size, count=None):
    """Each question with its paragraph at a random place among the most similar ones of its own split."""
    chance = random.Random(0)
    texts = list(dict.fromkeys(row["paragraph_text"] for row in rows))
    vectorizer = TfidfVectorizer(sublinear_tf=True, stop_words="english")
    paragraphs = vectorizer.fit_transform(texts)
    for row in chance.sample(rows, count) if count else rows:
        gold = row["paragraph_text"]
        own, asked = (paragraphs @ vectorizer.transform([gold, row["question_text"]]).T).toarray().T
        nearest = np.argsort(-np.where(own < NEAR_COPY, own + asked, -1), kind="stable")[:size]
        others = chance.sample([texts[index] for index in nearest], size)
        question = {"id": str(row["example_id"]), "question": row["question_text"]}
        if size > 1 and chance.random() < WITHOUT_ANSWER:
            yield question | {"id": f"{question['id']}-none", "context": "\n".join(others), "answers": []}
        others[place := chance.randrange(size)] = gold
        before = sum(len(text) + 1 for text in others[:place])
        answers = [
            {"text": gold[start:end], "answer_start": before + start} for start, end in answers_of(row)
        ]
        yield question | {"context": "\n".join(others), "answers": answers}


def write_pages(training_count=None, dev_count=None, gold_count=None):
    dev = rows_in("qed-dev*")
    in_dev = {row["paragraph_text"] for row in dev}
    rest = [row for row in rows_in("nq-train-*") if row["paragraph_text"] not in in_dev and answers_of(row)]
    held_out = {row["paragraph_text"] for row in rest[:VALIDATION_QUESTIONS]}
    sets = {
        "train": pages([row for row in rest if row["paragraph_text"] not in held_out], 4, training_count),
        "validation": pages(rest[:VALIDATION_QUESTIONS], 8),
        "dev_pages": pages(dev, 8, dev_count),
        "dev_gold": pages(dev, 1, gold_count),
    }
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, own in sets.items():
        lines = [json.dumps(row) + "\n" for row in own]
        (FOLDER / f"{name}.jsonl").write_text("".join(lines))
        print(f"{name}: {len(lines):,} pages", flush=True)


def answered(model, name):
    rows = [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]
    return list(zip(rows, model.predict(rows), strict=True))


def squad_marks(pairs, field):
    marks = [
        text_marks.marks(own[field], [each["text"] for each in row["answers"]], False) for row, own in pairs
    ]
    return "exact match {:.1f}, F1 {:.1f}".format(*np.mean(marks, axis=0))


def declined(pairs):
    """The shares at the run's threshold, and at the threshold of a run without validation rows."""
    shares = np.mean([(not answer["has_answer"], answer["long_answer_score"] <= 0) for _, answer in pairs], 0)
    return "declines {:.3f} of {count}; at the threshold 0 it would be {:.3f}".format(
        *shares, count=len(pairs)
    )


def chose_gold(row, answer):
    """By the candidate's tokens, which an answer keeps even where the model then says that there is none."""
    from experiments.tasks.nq.own_pages import OwnQuestion, page_of
    from experiments.tasks.qa.questions import Question

    page = page_of(OwnQuestion(0, Question("", "", row["context"], None, "")))
    gold = row["context"].count("\n", 0, row["answers"][0]["answer_start"])
    return answer["long_answer"]["start_token"] == page.candidates[gold]["start_token"]


def time_on_real_pages(run, *overrides):
    """From the pages to their answers, with the model loaded and traced."""
    from experiments.tasks.nq import pages as records

    predictor = experiments.load(run, *overrides)._predictor
    examples = list(records.read(str(DATA / "nq/nq-dev-10.jsonl.gz")))
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        [
            output.prediction(predictor.fitted.scorer)
            for output in predictor.engine.outputs_for(examples, Tally())
        ]
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def main():
    write_pages(*map(int, sys.argv[1:]))
    started = time.perf_counter()
    result = experiments.run(
        "recipe=nq_cpu",
        *(f"data.train={FOLDER}/train.jsonl", f"data.eval={FOLDER}/validation.jsonl"),
        *(f"output_dir={OUTPUTS}", "trainer.checkpoint_every=50"),
    ).details
    print(f"{result['run']}: {(time.perf_counter() - started) / 60:.0f} minutes since this start", flush=True)
    model = experiments.load(result["run"])
    gold = answered(model, "dev_gold")
    print(f"Gold paragraph, always answering: {squad_marks(gold, 'best_guess')}")
    print(f"Gold paragraph, free to say no: {squad_marks(gold, 'short_answer_text')}")
    print(f"  {declined(gold)}", flush=True)
    derived = answered(model, "dev_pages")
    having = [(row, own) for row, own in derived if row["answers"]]
    lacking = [(row, own) for row, own in derived if not row["answers"]]
    print(f"Derived pages: the right paragraph {np.mean([chose_gold(*each) for each in having]):.3f}")
    print(f"  short answers: {squad_marks(having, 'best_guess')}")
    print(f"  with an answer: {declined(having)}")
    print(f"  without one: {declined(lacking)}", flush=True)
    scores = evaluate(f"run={result['run']}", REAL_PAGES)
    print("Real pages:", {key: value for key, value in scores.items() if key.endswith(("f1", "r-recall"))})
    joint = ["task.ranker=null", "task.max_length=512", "task.doc_stride=128"]
    ours, theirs = time_on_real_pages(result["run"]), time_on_real_pages(result["run"], *joint)
    print(f"  {ours:.1f} s, and {theirs:.1f} s as BERT-joint: {theirs / ours:.1f} times less")


if __name__ == "__main__":
    main()
