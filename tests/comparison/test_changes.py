"""`compare --on`, and the rows that a comparison's page says were won and lost."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import f1_score

import experiments

from support import ROOT, SAMPLES, jsonl

TICKETS = SAMPLES / "tickets"
FITTED = "task=classify recipe=quick trainer.epochs=0"


@pytest.mark.heavy
def test_blank_and_repeated_ids_shift_no_count(run, tmp_path, printed):
    with open(TICKETS / "train.csv") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    texts, gold = np.array(rows + rows[:30]).T  # some rows are there twice, with the same id
    with open(tmp_path / "gold.csv", "w", newline="") as file:
        ids = [["", "7", "7"][number % 3] for number in range(len(texts))]
        csv.writer(file).writerows([("id", "text", "label"), *zip(ids, texts, gold, strict=True)])
    command = f"{FITTED} data.train={TICKETS}/train.csv"
    old, new = (
        run(command, f"data.eval={tmp_path}/gold.csv", f"data.train_limit={size}").run for size in (8, 120)
    )
    before, now = (
        np.array([answer["label"] for answer in jsonl(f"{folder}/predictions/eval.jsonl")]) == gold
        for folder in (old, new)
    )
    fixed, broke = (now & ~before).sum(), (before & ~now).sum()
    assert fixed > broke > 2
    _, second = json.loads(printed(old, new, "--on", tmp_path / "gold.csv", "--json"))["models"]
    assert (second["fixed"], second["broke"]) == (fixed, broke)
    assert f"wins {fixed} examples and loses {broke}." in printed(old, new, "--html")


@pytest.mark.heavy
def test_a_task_without_a_review_has_its_fixed_and_broken_rows(run, tmp_path, monkeypatch, printed):
    monkeypatch.syspath_prepend(ROOT / "examples/capitals")
    lines = (ROOT / "examples/capitals/lines.txt").read_text().splitlines()
    (tmp_path / "gold.txt").write_text("\n".join(["word " * 100, *lines]))  # the featurizer skips the first
    command = f"task=capitals data.train={tmp_path}/gold.txt data.eval={tmp_path}/gold.txt optimizer.lr=0.02"
    old, new = (
        run(command, f"trainer.steps={steps}", config_dir=ROOT / "examples/capitals/conf")
        for steps in (0, 40)
    )
    before, now = (
        np.array([line["capitals"] == line["gold"] for line in jsonl(f"{result.run}/predictions/eval.jsonl")])
        for result in (old, new)
    )
    assert now.all() and not before.all()
    shown = printed(new.run, old.run, "--on", tmp_path / "gold.txt", "--json", "--html", tmp_path / "p.html")
    second = json.loads(shown)["models"][1]
    assert (second["fixed"], second["broke"]) == (0, (~before).sum())
    assert [line in (tmp_path / "p.html").read_text() for line in lines] == (~before).tolist()


@pytest.mark.heavy
def test_an_old_model_and_a_new_one_meet_on_a_file_with_a_class_that_the_old_lacks(run, tmp_path, printed):
    lines = (TICKETS / "train.csv").read_text().splitlines(keepends=True)
    (tmp_path / "old.csv").write_text("".join(line for line in lines if not line.strip().endswith("billing")))
    old = run(f"task=classify data.train={tmp_path}/old.csv trainer.steps=0").run
    new = run(f"{FITTED} data.train={TICKETS}/train.csv export=true export_format=onnx").run
    with open(TICKETS / "train.csv") as file:
        texts, gold = np.array([(row["text"], row["label"]) for row in csv.DictReader(file)]).T
    before, now = (
        np.array([each["label"] for each in experiments.load(path).predict(texts)]) for path in (old, new)
    )
    arguments = [
        old,
        f"{new}/export/onnx",
        "--on",
        TICKETS / "train.csv",
        "--html",
        tmp_path / "changes.html",
    ]
    first, second = json.loads(printed(*arguments, "--json"))["models"]
    assert [first["score"], second["score"]] == pytest.approx(
        [f1_score(gold, each, average="macro") for each in (before, now)]
    )
    fixed, broke = (before != gold) & (now == gold), (before == gold) & (now != gold)
    assert (second["verdict"], second["fixed"], second["broke"]) == ("better", fixed.sum(), broke.sum())
    assert second["account"]["trained_on"] == 120
    page = (tmp_path / "changes.html").read_text().replace("&#39;", "'")
    assert all(text in page.partition("Fixed by")[2] for text in texts[fixed])


@pytest.mark.parametrize(("name", "gold"), [("ner", "ner/dev.conll"), ("squad", "squad/dev.json")])
@pytest.mark.heavy
def test_taggers_and_readers_meet_on_a_file_too(run, printed, name, gold):
    runs = [run(f"task={name} data=sample trainer.steps=0 seed={seed}") for seed in (1, 2)]
    shown = printed(*(each.run for each in runs), "--on", SAMPLES / gold, "--csv")
    assert [float(row["score"]) for row in csv.DictReader(shown.splitlines())] == pytest.approx(
        [r.eval["f1"] for r in runs]
    )
