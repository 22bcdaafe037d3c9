"""Search and answers from a corpus: `python benchmarks/retrieval.py PART...`. The manual has the figures.

nfcorpus, e5   the defaults, and untrained E5, on NFCorpus
qed            QED's dev questions against all of its paragraphs: untrained, trained, and with a reranker
answers [RUN]  the F1 of short answers from those paragraphs as a folder, by an untrained reader or a run's
latency        one search of the table, and one whole answer from the folder
scale          time and memory at 10,000 and 100,000 passages, with a toy encoder
peer           encoding and a training step beside sentence-transformers, which `make bench` installs
"""

import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from nq_cpu import answers_of, rows_in

import experiments
from experiments.tasks.nq.settings import USUAL_RETRIEVER
from experiments.tasks.retrieve.second_models import USUAL_RANKER

from commands import DATA, OUTPUTS, ROOT, evaluate, measured, train

NFCORPUS = ["task=retrieve", f"data.path={DATA / 'nfcorpus/nfcorpus.zip'}"]
FOLDER = OUTPUTS / "retrieval_data"
VALIDATION_QUESTIONS, TRAINING_QUESTIONS, SAMPLED_QUESTIONS = 300, 500, 200
PARAGRAPHS_PER_FILE = 20


def write_rows(name, rows):
    (path := FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def show_ndcg(name, result):
    scores = result["test"]
    figures = {"fused": scores, "encoder": scores["alone"]["encoder"], **scores["baselines"]}
    shown = ", ".join(f"{key} {each['ndcg_at_10']:.4f}" for key, each in figures.items())
    print(f"{name}, step {result['best_step']}: {shown}; {result['remarks']['test']['search']}", flush=True)


def nfcorpus():
    show_ndcg("NFCorpus, trained", train(*NFCORPUS))
    show_ndcg("NFCorpus, untrained", train(*NFCORPUS, "trainer.epochs=0"))
    show_ndcg("NFCorpus, untrained and even", train(*NFCORPUS, "trainer.epochs=0", "task.bm25_weight=0.5"))


def e5():
    show_ndcg("NFCorpus, untrained E5", train(*NFCORPUS, "model=e5_small", "trainer.epochs=0"))


def write_qed():
    """Each paragraph once, under its page's title: as a table, and as a folder of Markdown files."""
    dev, rest = rows_in("qed-dev*"), rows_in("nq-train-*")
    titles = {row["paragraph_text"]: row["title_text"] for row in (*rest, *dev)}
    texts = random.Random(0).sample(sorted(titles), len(titles))
    ids = {text: str(number) for number, text in enumerate(texts)}
    write_rows("corpus.jsonl", ({"id": ids[text], "title": titles[text], "text": text} for text in texts))
    (FOLDER / "folder").mkdir(exist_ok=True)
    for first in range(0, len(texts), PARAGRAPHS_PER_FILE):
        sections = (f"# {titles[text]}\n\n{text}\n\n" for text in texts[first : first + PARAGRAPHS_PER_FILE])
        (FOLDER / f"folder/{first}.md").write_text("".join(sections))
    in_dev = {row["paragraph_text"] for row in dev}
    rest = [row for row in rest if row["paragraph_text"] not in in_dev]
    sample = random.Random(0).sample(dev, SAMPLED_QUESTIONS)
    sets = {"validation": rest[:VALIDATION_QUESTIONS], "train": rest[-TRAINING_QUESTIONS:], "dev": dev}
    for name, rows in (sets | {"sample": sample}).items():
        pairs = ({"question": row["question_text"], "file": ids[row["paragraph_text"]]} for row in rows)
        write_rows(f"{name}.jsonl", pairs)
    answers = ([row["paragraph_text"][start:end] for start, end in answers_of(row)] for row in sample)
    write_rows(
        "answers.jsonl",
        (
            {"question": row["question_text"], "answers": own}
            for row, own in zip(sample, answers, strict=True)
        ),
    )


def show_first(name, result):
    lines = (result["run"] / "predictions/test.jsonl").read_text().splitlines()
    answers = list(map(json.loads, lines))
    shares = {"fused": np.mean([next(iter(answer["ranking"])) in answer["gold"] for answer in answers])}
    shares |= {
        key: np.mean([row["alone"][key]["mrr"] == 1 for row in answers]) for key in ("encoder", "bm25")
    }
    shown = ", ".join(f"{key} {share:.3f}" for key, share in shares.items())
    search = result["remarks"]["test"]["search"]
    print(f"{name}, step {result['best_step']}, first of {len(answers):,}: {shown}; {search}", flush=True)


def qed():
    write_qed()
    command = ["task=retrieve", f"data.corpus={FOLDER}/corpus.jsonl", f"data.test={FOLDER}/dev.jsonl"]
    validation = f"data.eval={FOLDER}/validation.jsonl"
    show_first("QED, untrained", train(*command, validation, "trainer.epochs=0"))
    show_first("QED, untrained and even", train(*command, "trainer.epochs=0"))
    show_first("QED, trained", train(*command, validation, f"data.train={FOLDER}/train.jsonl"))
    reranked = [f"data.test={FOLDER}/sample.jsonl", f"task.reranker={USUAL_RANKER}"]
    show_first("QED, untrained and reranked", train(*command, "trainer.epochs=0", *reranked))


def answers():
    write_qed()
    reader = next((f"run={word}" for word in sys.argv[1:] if Path(word).is_dir()), "recipe=nq_cpu")
    questions = [reader, f"data.corpus={FOLDER}/folder", f"data.test={FOLDER}/answers.jsonl"]
    scores = evaluate(*questions, "split=test")
    print(
        {key: scores[key] for key in ("examples", "short-text-f1", "retrieval-recall", "lost_by")}, flush=True
    )


def median_seconds(model, questions):
    model.predict(["What is encoded and traced by a first question?"])
    seconds = []
    for question in questions:
        began = time.perf_counter()
        model.predict([question])
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def latency():
    write_qed()
    questions = [row["question_text"] for row in rows_in("qed-dev*")[:15]]
    for name, source, corpus in (
        ("The search", USUAL_RETRIEVER, "corpus.jsonl"),
        ("The whole answer", "distilbert/distilbert-base-uncased-distilled-squad", "folder"),
    ):
        model = experiments.load(source, f"data.corpus={FOLDER / corpus}")
        print(f"{name}: {median_seconds(model, questions):.3f} s", flush=True)


def scale():
    """The toy has MiniLM's width and no depth to speak of, so its vectors are as large as real ones."""
    sys.path.append(str(ROOT / "tests"))
    from toy_models import write_toy_bert

    words = " ".join(row["paragraph_text"] for row in rows_in("qed-dev*")).lower().split()
    if not (toy := FOLDER / "toy").exists():
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words))]
        write_toy_bert(toy, layers=1, hidden=384, vocabulary=vocabulary)
    chance = random.Random(0)
    questions = [" ".join(chance.choices(words, k=8)) for _ in range(20)]
    for size in (10_000, 100_000):
        rows = ({"id": number, "text": " ".join(chance.choices(words, k=100))} for number in range(size))
        command = ["task=retrieve", f"model.source={toy}", "task.max_length=16"]
        command += [f"data.corpus={write_rows(f'corpus_{size}.jsonl', rows)}", f"cache_dir={FOLDER}/cache"]
        asked = f"data.eval={write_rows('scale.jsonl', [{'question': questions[0], 'file': '0'}])}"
        first, again = (measured(*command, asked, "mode=eval") for _ in range(2))
        seconds = median_seconds(
            experiments.load(train(*command, asked, "trainer.epochs=0")["run"]), questions
        )
        print(
            f"{size:,} passages: the first command {first[0]:.0f} s and {first[1]:,.0f} MB, a later one "
            f"{again[0]:.0f} s and {again[1]:,.0f} MB, a query {1000 * seconds:.0f} ms",
            flush=True,
        )


PEER = """
import json, sys, time, torch
from sentence_transformers import SentenceTransformer, losses
texts, steps = json.load(sys.stdin)
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
model.encode(texts[:32])
began = time.perf_counter()
model.encode(texts)
encoding = len(texts) / (time.perf_counter() - began)
loss, seconds = losses.MultipleNegativesRankingLoss(model.train()), []
optimizer = torch.optim.AdamW(model.parameters(), 3e-5, fused=True)
for step in steps:
    features = [model.tokenize(list(column)) for column in zip(*step)]
    began = time.perf_counter()
    loss(features, None).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    seconds.append(time.perf_counter() - began)
print(json.dumps([encoding, len(steps[0]) * len(seconds[1:]) / sum(seconds[1:])]))
"""


def peer(steps=6, batch=16):
    """Both sides encode the same of QED's paragraphs, and train on the same triples of them."""
    rows = list({row["paragraph_text"]: row for row in rows_in("qed-dev*")}.values())
    texts = [row["paragraph_text"] for row in rows[:400]]
    triples = [(row["question_text"], texts[n], texts[-n - 1]) for n, row in enumerate(rows[: steps * batch])]
    table = write_rows(
        "triples.jsonl",
        (dict(zip(("question", "passage", "negative"), each, strict=True)) for each in triples),
    )
    result = train("task=retrieve", f"data.train={table}", "data.holdout=0", "fresh=true")
    model = experiments.load(result["run"])
    model.embed(texts[:32])
    began = time.perf_counter()
    model.embed(texts)
    ours = len(texts) / (time.perf_counter() - began), result["train_examples_per_second"]
    given = json.dumps([texts, [triples[first : first + batch] for first in range(0, len(triples), batch)]])
    python = ROOT / ".venv-transformers/bin/python"
    done = subprocess.run([python, "-c", PEER], input=given, capture_output=True, text=True, check=True)
    for name, own, theirs in zip(("Passages", "Triples"), ours, json.loads(done.stdout), strict=True):
        print(f"{name} a second: {own:.1f} and {theirs:.1f}, or {own / theirs:.2f} times as fast", flush=True)


if __name__ == "__main__":
    for part in (nfcorpus, e5, qed, answers, latency, scale, peer):
        if part.__name__ in sys.argv:
            part()
