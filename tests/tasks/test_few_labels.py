"""The classes' names alone, unlabelled texts, suggested rows, and texts of no class."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.core.backend import tf
from experiments.runs.result import HEAD_ESTIMATE
from experiments.tasks.classify import stated_labels
from experiments.tasks.text_labels import metrics
from experiments.tasks.text_labels.head_fitting import HeadFitting
from experiments.tasks.text_labels.kinds import kind_of
from experiments.tasks.text_labels.labels import Labels

from server_client import post, served
from support import SAMPLES, jsonl


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


TICKETS = rows_of(SAMPLES / "tickets/train.csv")
GOLD = {row["text"]: row["label"] for row in TICKETS}
NAMES = f"task.labels=[{','.join(sorted(set(GOLD.values())))}]"
QUICK = "task=classify recipe=quick"


def encoded(capfd):
    return sum(map(int, re.findall(r"Encoded (\d+) new", capfd.readouterr().err)))


@pytest.mark.heavy
def test_a_round_of_labelling(run, tmp_path, capfd):
    texts = [*GOLD, "=1+1 is my bill", "=1+1 IS MY BILL", ""]
    pile = write_rows(
        tmp_path / "pile.csv", [{"from": f"c{n}", "text": text} for n, text in enumerate(texts)]
    )
    first = run(QUICK, NAMES, f"data.unlabelled={pile}", "trainer.epochs=0")
    said = capfd.readouterr().err
    assert not first.eval and "There is no score" in said and f"from the {len(GOLD) + 1} unlabelled" in said

    def suggested(folder, name, count):
        experiments.run("mode=suggest", f"run={folder}", f"count={count}", f"output={tmp_path / name}")
        return rows_of(tmp_path / name)

    rows = suggested(first.run, "round.csv", 500)
    said = capfd.readouterr().err
    assert "Encoded 0 new" in said or "Encoded 1 new" in said
    assert list(rows[0]) == ["from", "text", "model_guess", "label"] and not any(row["label"] for row in rows)
    assert len(rows) == len(GOLD) + 1 and not any(row["text"].startswith("=") for row in rows)
    guesses = experiments.load(first.run).predict([row["text"].removeprefix("'") for row in rows])
    assert [row["model_guess"] for row in rows] == [each["label"] for each in guesses]

    rows.sort(key=lambda row: row["text"] in GOLD)
    for row in rows[:60]:
        row["label"] = GOLD.get(row["text"], "billing")
    content = write_rows(tmp_path / "round.csv", rows).read_bytes()
    with pytest.raises(UserError, match="may hold your labels"):
        suggested(first.run, "round.csv", 5)
    assert (tmp_path / "round.csv").read_bytes() == content
    second = experiments.run(*shlex.split(re.search(r"python -m experiments (.*)", said)[1]))
    assert encoded(capfd) == 0
    account = second.details["accounts"][HEAD_ESTIMATE]
    assert account["examples"] == 60 and "no fair sample" in account["caveats"][0]
    assert {row["text"] for row in suggested(second.run, "next.csv", 500)} == {
        row["text"] for row in rows[60:]
    }
    held_out = run(QUICK, f"data.train={tmp_path}/round.csv", "data.holdout=0.3", "trainer.steps=1")
    assert "no fair sample" in held_out.details["accounts"]["eval"]["caveats"][0]
    later = experiments.run("mode=eval", f"run={first.run}", f"data.eval={SAMPLES}/tickets/train.csv")
    assert "were in data.unlabelled" in later.details["accounts"]["eval"]["caveats"][0]
    with pytest.raises(UserError, match="holds a model's guesses"):
        run(QUICK, f"data.train={tmp_path}/round.csv", "task.label=model_guess")


@pytest.mark.heavy
def test_scored_texts_stay_out_of_the_pool_and_an_edit_makes_a_new_run(run, tmp_path, capfd):
    pile = write_rows(tmp_path / "pile.csv", [{"text": text.upper()} for text in GOLD])
    classes = tmp_path / "classes.txt"
    classes.write_text("\n".join({*GOLD.values(), "unheard_of"}))
    scored = write_rows(tmp_path / "scored.csv", TICKETS[:20])
    settings = [f"task.labels={classes}", f"data.unlabelled={pile}", f"data.eval={scored}"]
    result = run(QUICK, *settings)
    assert f"the {len(GOLD) - 20} unlabelled" in capfd.readouterr().err
    assert result.details["step"] == 0 and "unheard_of" in result.eval["per_class"]
    assert not experiments.run("mode=eval", f"run={result.run}").details["accounts"]["eval"]["caveats"]
    classes.write_text(classes.read_text() + "\tsomething new")
    assert run(QUICK, *settings).run != result.run


@pytest.mark.heavy
def test_any_classifier_suggests_its_least_sure_rows(run, tmp_path):
    result = run("task=classify data=sample trainer.steps=1")
    pile = write_rows(
        tmp_path / "pile.csv", [*TICKETS, *({**row, "text": row["text"] + " ok"} for row in TICKETS)]
    )
    [path] = experiments.run(
        "mode=suggest", f"run={result.run}", f"data.unlabelled={pile}", "count=5"
    ).details["files"]
    texts = [f"{text} ok" for text in GOLD]
    ranked = [sorted(each["probabilities"].values()) for each in experiments.load(result.run).predict(texts)]
    least_sure = [texts[index] for index in np.argsort([each[-1] - each[-2] for each in ranked])[:16]]
    rows = rows_of(path)
    assert len(rows) == 5 and all(row["text"] in least_sure and row["input_label"] for row in rows)
    assert not any(row["label"] for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffno\tA refusal\r\n\r\n007\r\n"),
        ("a.txt", "```txt\n# Our classes\nno\tA refusal\n007\n```\n"),
        ("a.csv", "```csv\nname,description\nno,A refusal\n007,\n```\n"),
        ("a.csv", "Label;Description\nno;A refusal\n007;\n"),
        ("a.yaml", "no: A refusal\n007:\n"),
        ("a.json", '{"no": "A refusal", "007": ""}'),
        ("a.json", '[{"name": "no", "description": "A refusal"}, {"name": "007"}]'),
    ],
)
def test_files_of_classes(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    labels = stated_labels.read(str(tmp_path / name), "classes", composition.compose([]).data)
    assert (labels.names, labels.descriptions) == (["no", "007"], {"no": "A refusal", "007": ""})


@pytest.mark.parametrize(
    ("name", "content", "used"),
    [
        ("a.txt", "# Our classes\nprice\n# of seats\tHow many fit in\n", []),
        ("a.txt", "# Our classes\nprice\n# of seats\n", ["# Of seats"]),
        ("a.csv", "name\nprice\n# of seats\n", []),
        ("a.csv", "name,description\n# Our classes\nprice,Cost\n# of seats,How many fit in\n", []),
        ("a.yaml", "# Our classes\n- price\n- '# of seats'\n", []),
        ("a.json", '["price", "# of seats"]', []),
    ],
)
def test_a_class_may_look_like_a_comment(name, content, used, tmp_path, caplog):
    (tmp_path / name).write_text(content)
    labels = stated_labels.read(str(tmp_path / name), "classes", composition.compose([]).data, used)
    assert labels.names == ["price", "# of seats"]
    assert ("'# Our classes' is taken for a comment" in caplog.text) == (
        "Our" in content and name != "a.yaml"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (f"task=classify {NAMES}", "use recipe=quick"),
        (f"{QUICK} task.labels=[refund,Refund]", "more than once"),
        (f"{QUICK} task.labels=[refund,7]", "'7' says nothing"),
        (f"{QUICK} task.labels=gone.txt", "there is no file"),
        (f"{QUICK} task.labels=[biling,other] data=sample", "and task.labels does not"),
        (f"task=classify data=sample data.unlabelled={SAMPLES}/tickets/eval.csv", "Add recipe=quick"),
        (f"task=ner data=sample data.unlabelled={SAMPLES}/tickets/eval.csv", "such as method=distill"),
    ],
)
def test_mistakes(settings, message, run):
    with pytest.raises(UserError, match=message):
        run(settings)


def clusters(sizes, random, spread=0.35):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    vectors = np.eye(16)[classes] + random.normal(0, spread, (len(classes), 16))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), classes


def fitting_of(vectors, classes, folds=()):
    kind = kind_of(Labels("classes", list("abcd")))
    return HeadFitting(kind, vectors, classes[:, None].astype(np.float32), folds)


@pytest.mark.parametrize("sizes", [[200] * 4, [500, 200, 60, 40]], ids=["even", "skewed"])
def test_unlabelled_texts_mend_poor_names(sizes):
    random = np.random.default_rng(0)
    fitting = fitting_of(*clusters([1] * 4, random, 0.25))
    vectors, classes = clusters(sizes, random, 0.25)
    before = fitting.nearest_mean()
    after = fitting.with_pool(before, clusters(sizes, random, 0.25)[0])
    accuracy = [(head.layer(vectors).argmax(axis=1) == classes).mean() for head in (before, after)]
    assert accuracy[1] > accuracy[0] + 0.03


def test_a_pool_that_does_not_help_is_left_out():
    random = np.random.default_rng(0)
    fold = np.arange(400) % 5
    fitting = fitting_of(*clusters([100] * 4, random, 0.1), [(fold != n, fold == n) for n in range(5)])
    head = fitting.fitted()
    for pool, verdict in (
        (clusters([0] * 8 + [400], random)[0], "would take"),
        (fitting.vectors[:20], "too few"),
    ):
        chosen = fitting.with_pool(head, pool)
        assert chosen.layer is head.layer and verdict in chosen.verdict


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_gets_the_most_rows_right(seed):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet([1, 1, 0.3], 60).round(1)
    gold = np.where(random.random(60) < probabilities.max(axis=1), probabilities.argmax(axis=1), 2)

    def right(threshold):
        return (
            np.where(probabilities.max(axis=1) < threshold, 2, probabilities.argmax(axis=1)) == gold
        ).sum()

    assert right(metrics.best_refusal(probabilities, gold, 2)) == max(map(right, np.arange(0.05, 1, 0.1)))


@pytest.fixture
def refusing(run, tmp_path):
    """A run with a threshold for no class, and the rows that it was chosen on."""
    strays = [
        {**TICKETS[0], "text": f"{word} {word} zebra", "label": "Other"} for word in "abcdefghijklmnopqrst"
    ]
    rows = [*TICKETS[::3], *strays]
    scored = write_rows(tmp_path / "scored.csv", rows)
    result = run(
        f"task=classify data.train={SAMPLES}/tickets/train.csv data.eval={scored} task.no_class=other "
        "trainer.steps=40 trainer.eval_every=40 optimizer.lr=0.01"
    )
    return result, rows


@pytest.mark.heavy
def test_no_class_is_applied_and_scored(refusing):
    result, rows = refusing
    stored = jsonl(f"{result.run}/predictions/eval.jsonl")
    labels = [each["label"] for each in stored]
    sure = [max(own for name, own in each["probabilities"].items() if name != "other") for each in stored]
    assert any(
        label == "other" and own > each["probabilities"]["other"]
        for label, own, each in zip(labels, sure, stored, strict=True)
    )
    assert result.eval["no_class_recall"] == labels[-20:].count("other") / 20
    assert result.eval["no_class_auroc"] == pytest.approx(
        roc_auc_score([row["label"] != "Other" for row in rows], sure)
    )
    assert "thresholds were chosen" in "".join(result.details["accounts"]["eval"]["caveats"])
    answers = experiments.load(result.run).predict([row["text"] for row in rows])
    assert [answer["label"] for answer in answers] == labels
    report = experiments.run("mode=report", f"run={result.run}").details["files"][0]
    assert json.loads(Path(report).read_text())["scores"]["no_class_recall"] == result.eval["no_class_recall"]


@pytest.mark.heavy
def test_exports_and_the_server_apply_the_threshold_of_no_class(refusing):
    result, rows = refusing
    texts = [row["text"] for row in rows]
    labels = [row["label"] for row in jsonl(f"{result.run}/predictions/eval.jsonl")]
    [onnx], [hub], _ = (
        experiments.run("mode=export", f"run={result.run}", f"export_format={name}").details["folders"]
        for name in ("onnx", "huggingface", "saved_model")
    )
    for folder in (onnx, hub):
        assert [answer["label"] for answer in experiments.load(folder).predict(texts)] == labels
    model = tf.saved_model.load(f"{result.run}/export/saved_model/1")
    answers = model.signatures["serving_default"](text=tf.constant(texts))["label"].numpy()
    assert list(map(bytes.decode, answers)) == labels
    with served(onnx) as (address, _):
        assert [ranked[0]["label"] for ranked in post(address, {"inputs": texts})[1]] == labels
