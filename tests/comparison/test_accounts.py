"""Every score is within noise of the truth, or says why it is not."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

import experiments
from experiments import UserError
from experiments.runs.account import Account

from support import SAMPLES, jsonl
from toy_models import toy_vocabulary, write_toy_bert

TICKETS = SAMPLES / "tickets"
FITTED = "task=classify recipe=quick trainer.epochs=0"
WAYS = {
    "estimate": "data.holdout=0",
    "holdout": "data.holdout=0.4",
    "fold": "data.folds=2",
    "time": "data.holdout=0.4 data.time=day",
}
# How to draw a label, and the score that is beyond chance for it.
KINDS = {
    "classes": (lambda random: "abcd"[random.integers(4)], "accuracy", 0.40),
    "multilabel": (
        lambda random: json.dumps([each for each in "abcde" if random.random() < 0.3]),
        "macro_f1",
        0.46,
    ),
    "regression": (lambda random: round(random.normal(), 3), "pearson", 0.30),
}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A toy whose vectors are wide enough for a head to learn its rows by heart."""
    return f"model.source={write_toy_bert(tmp_path_factory.mktemp('models') / 'wide', layers=1, hidden=256)}"


def write_noise(path, kind, repeats):
    """A label is drawn for each of 240 texts. With `groups`, its three rows differ in their last word."""
    random = np.random.default_rng(0)
    words = [word for word in toy_vocabulary() if len(word) > 3 and word.isalpha()]
    rows = []
    for number in range(240):
        text = " ".join(random.choice(words, 8))
        label = KINDS[kind][0](random)
        endings = {"once": [""], "repeated": ["", "", ""], "groups": [" a", " b", " c"]}[repeats]
        rows += [(text + ending, label, number, number) for ending in endings]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "shop", "day"), *random.permutation(rows).tolist()])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "repeats", "way"),
    [(k, r, w) for k in KINDS for r in ("once", "repeated", "groups") for w in WAYS],
)
def test_labels_that_cannot_be_learnt_score_as_chance_or_carry_a_caveat(
    run, wide, tmp_path, kind, repeats, way
):
    write_noise(tmp_path / "t.csv", kind, repeats)
    grouped = ["data.group=shop"] if repeats == "groups" else []
    result = run(
        f"{FITTED} {wide} task.kind={kind} data.train={tmp_path}/t.csv {WAYS[way]}", *grouped
    ).details
    [(split, account)] = result["accounts"].items()
    _, metric, beyond_chance = KINDS[kind]
    scores = [result[split][metric], result["baselines"]["tfidf"][metric]]
    assert account["trained_on"] == 0
    if kind == "multilabel" and split == "eval":
        assert "thresholds were chosen on these rows" in account["caveats"][0]
        assert max(scores) - result["baselines"]["majority"][metric] < 0.06
    else:
        assert max(scores) < beyond_chance and not account["caveats"]


@pytest.mark.heavy
def test_holding_out_row_by_row_flatters_and_says_so(run, wide, tmp_path):
    write_noise(tmp_path / "t.csv", "classes", "repeated")
    result = run(f"{FITTED} {wide} data.train={tmp_path}/t.csv data.holdout=0 data.by_row=true").details
    assert result["baselines"]["tfidf"]["accuracy"] > 0.8
    assert result["accounts"]["cross_validation"]["trained_on"] > 600


@pytest.mark.heavy
def test_a_score_on_training_rows_says_so_wherever_it_is_shown(run, tmp_path, caplog, printed):
    seen = f"data.eval={TICKETS}/train.csv"
    trained = run(
        f"task=classify data=sample {seen} trainer.steps=1 export=true export_format=huggingface"
    ).run
    later = run(f"task=classify model.source={trained} data.train={TICKETS}/eval.csv trainer.steps=0").run
    experiments.run("mode=report", f"run={later}", seen)
    shown = [
        caplog.text,
        Path(trained, "result.json").read_text(),
        Path(trained, "export/huggingface/README.md").read_text().replace("\\", ""),
        Path(later, "report/index.html").read_text(),  # its weights saw them in the earlier run
        json.dumps(experiments.run("mode=eval", f"run={trained}").details),
        printed(trained, "--html"),
    ]
    assert all("120 of 120 texts (100.0%) also occur in train" in text for text in shown)
    for text in (
        printed(trained),
        experiments.run("mode=list", f"run={trained}").details["text"],
    ):
        assert "120 of 120 rows were trained on" in text


@pytest.mark.heavy
@pytest.mark.parametrize("edited", ["eval.csv", "train.csv"])
def test_a_report_follows_corrected_labels(run, tmp_path, edited):
    shutil.copytree(TICKETS, tmp_path / "data")
    own_file = [f"data.eval={tmp_path}/data/eval.csv"] if edited == "eval.csv" else []
    trained = run(f"task=classify data.train={tmp_path}/data/train.csv trainer.steps=1", *own_file)
    answers = {int(each["id"]): each["label"] for each in jsonl(f"{trained.run}/predictions/eval.jsonl")}
    with open(TICKETS / edited) as source, open(tmp_path / "data" / edited, "w") as file:
        rows = [(row["text"], answers.get(n, row["label"])) for n, row in enumerate(csv.DictReader(source))]
        csv.writer(file).writerows([("text", "label"), *sorted(rows)])
    experiments.run("mode=report", f"run={trained.run}")
    report = json.loads(Path(trained.run, "report/report.json").read_text())
    assert trained.eval["accuracy"] < report["scores"]["accuracy"] == 1
    assert (report["examples"], report["account"]["trained_on"]) == (len(answers), 0)
    assert report["interval"][0] < report["interval"][1] == 1


@pytest.mark.heavy
def test_int8_is_not_scored_on_a_new_holdout_of_a_sorted_file(run, tmp_path, caplog):
    header, *rows = (TICKETS / "train.csv").read_text().splitlines(keepends=True)
    (tmp_path / "t.csv").write_text("".join([header, *rows]))
    trained = run(f"task=classify data.train={tmp_path}/t.csv trainer.steps=0").run
    (tmp_path / "t.csv").write_text("".join([header, *sorted(rows)]))
    [folder] = experiments.run("mode=export", f"run={trained}", "export_format=onnx_int8").details["folders"]
    assert "It was not scored" in caplog.text and "t.csv has changed" in caplog.text
    assert "in place of" not in Path(folder, "README.md").read_text()


@pytest.mark.heavy
def test_rates_are_not_ranked_by_a_score_from_before_fine_tuning(run, tmp_path, printed):
    def sweep(*more):
        for rate in (1e-4, 1e-2):
            run(
                f"task=classify recipe=quick data.train={TICKETS}/train.csv trainer.steps=2 "
                f"optimizer.lr={rate}",
                *more,
            )
        return printed(tmp_path / "outputs")

    table = sweep()
    assert "cannot be ranked" in table and "best" not in table
    sweep(re.search(r"Add (\S+) to the command", table)[1])
    tables = json.loads(printed(tmp_path / "outputs", "--json"))["tables"]
    assert {table["split"]: table["rows"][0]["verdict"] for table in tables} == {
        "cross_validation": None,
        "eval": "best",
    }


@pytest.mark.heavy
def test_models_are_compared_over_the_same_classes_and_by_any_metric(run, tmp_path, printed):
    lines = (TICKETS / "eval.csv").read_text().splitlines(keepends=True)
    (tmp_path / "two.csv").write_text(
        "".join(line for line in lines if not re.search("account$|billing$", line))
    )
    runs = [
        run(f"{FITTED} data=sample data.eval={tmp_path}/two.csv data.train_limit={size}")
        for size in (60, 120)
    ]
    assert (
        "over the 2 of 4 classes that these rows have, and" in runs[0].details["accounts"]["eval"]["summary"]
    )
    pairs = [
        np.array([(each["gold"], each["label"]) for each in jsonl(f"{r.run}/predictions/eval.jsonl")]).T
        for r in runs
    ]

    def scores(*flags):
        [table] = json.loads(printed(tmp_path / "outputs", "--json", *flags))["tables"]
        return sorted(row["mean"] for row in table["rows"])

    present = [f1_score(*each, labels=["shipping", "technical"], average="macro") for each in pairs]
    assert scores() == pytest.approx(sorted(present))
    assert scores("--metric", "accuracy") == pytest.approx(
        sorted(np.mean(gold == label) for gold, label in pairs)
    )
    with pytest.raises(UserError, match="no run has it"):
        scores("--metric", "bleu")


@pytest.mark.heavy
def test_a_few_leaked_rows_get_the_score_of_the_others(run, tmp_path, capfd):
    clean, leaked = (TICKETS / "eval.csv").read_text(), (TICKETS / "train.csv").read_text().splitlines()[1:4]
    header, *rows = clean.splitlines()
    (tmp_path / "leaky.csv").write_text("\n".join([header, rows[0], *leaked, *rows[1:]]))
    data = f"data.eval={tmp_path}/leaky.csv", f"data.train={TICKETS}/train.csv"
    result = run("trainer.steps=1 trainer.metric=loss", *data)
    expected = experiments.run("mode=eval", f"run={result.run}", f"data.eval={TICKETS}/eval.csv").eval
    unseen = result.details["accounts"]["eval"]["unseen_scores"]
    assert unseen == pytest.approx({name: expected[name] for name in [*unseen, "loss"]}, rel=1e-6)
    assert unseen["loss"] != pytest.approx(result.eval["loss"], rel=1e-6)
    assert unseen["accuracy"] != result.eval["accuracy"]
    errors = capfd.readouterr().err
    assert f"Without them, on the other 40 rows: accuracy {expected['accuracy']:.4f}" in errors
    assert "not a held-out score" not in errors


def test_a_mean_over_seeds_gets_the_mean_score_of_the_unseen_rows():
    seeds = [Account("a.csv", 10, "", step, 1, unseen_scores={"f1": f1}) for step, f1 in [(3, 0.5), (4, 0.7)]]
    account = Account.of_seeds(seeds)
    assert account.step is None
    assert [*account.caveats.values()] == [
        "1 of 10 texts (10.0%) also occur in train. Without them, on the other 9 rows: f1 0.6000."
    ]


@pytest.mark.heavy
def test_a_metric_that_fails_on_the_unseen_rows_does_not_lose_the_run(run, tmp_path, monkeypatch, capfd):
    (tmp_path / "recall_of_billing.py").write_text(
        "from experiments.extend import Metric\n"
        "def recall(rows):\n"
        "    hits = [row['label'] == 'billing' for row in rows if row['gold'] == 'billing']\n"
        "    return sum(hits) / len(hits)\n"
        "RECALL = Metric('recall', recall)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "eval.csv").write_text(
        "text,label\nI overpaid by fifty dollars.,billing\nIt is late,shipping\n"
    )
    data = f"data.eval={tmp_path}/eval.csv", f"data.train={TICKETS}/train.csv"
    run("trainer.steps=1 trainer.metric=recall_of_billing.RECALL", *data)
    assert "1 of 2 texts (50.0%) also occur in train, so the score may be too good." in capfd.readouterr().err
