"""The fitted head, baselines, folds and thresholds."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import experiments
from experiments.comparison.ranking import Ranking
from experiments.inference import packed_runner
from experiments.reports.records import read_runs
from experiments.runs.folder import Run
from experiments.tasks.text_labels.head_fitting import HeadFitting
from experiments.tasks.text_labels.kinds import kind_of
from experiments.tasks.text_labels.labels import Labels

from support import SAMPLES, fitted_to_data, jsonl, largest_gap, last_weights, scalars, task_for

FITTED = "task=classify data=sample task.head=mean task.head_init=fitted"


@pytest.mark.parametrize("classes", [2, 4])
def test_the_fitted_layer_is_scikit_learns_model(classes):
    random = np.random.default_rng(0)
    targets = np.arange(200) % classes
    vectors = (random.normal(0.3, 0.2, (200, 8)) + 0.3 * np.eye(8)[targets]).astype(np.float32)
    kind = kind_of(Labels("classes", list("abcde")[: classes + 1]))
    folds = [(np.arange(200) >= 40, np.arange(200) < 40)]
    (kernel, bias), strength, *_ = HeadFitting(kind, vectors, targets[:, None], folds).fitted()
    ours = np.exp(vectors @ kernel + bias)
    ours /= ours.sum(axis=1, keepdims=True)
    theirs = (
        LogisticRegression(C=strength, tol=1e-8, max_iter=1000).fit(vectors, targets).predict_proba(vectors)
    )
    np.testing.assert_allclose(ours[:, :-1], theirs, atol=0.01)
    assert ours[:, -1].max() < 1e-4  # a class without rows


@pytest.mark.heavy
def test_the_start_is_step_0_which_bad_training_does_not_replace_and_a_resumed_run_is_the_same(run, tmp_path):
    settings = f"{FITTED} trainer.eval_every=2 schedule=constant schedule.warmup_steps=0 optimizer.lr=0.5"
    settings += f" data.eval={SAMPLES}/tickets/train.csv"  # random vectors say little about any other row
    alone, whole = run(settings, "trainer.epochs=0"), run(settings, "trainer.steps=4")
    assert whole.details["best_step"] == 0 and whole.eval["accuracy"] == alone.eval["accuracy"] > 0.3
    resumed = experiments.run(f"run={alone.run}", "trainer.steps=4")
    assert largest_gap(last_weights(resumed), last_weights(whole)) == 0
    assert [step for step, _ in scalars(resumed.run)["eval/accuracy"]] == [0, 2, 4]
    assert experiments.run("mode=eval", f"run={whole.run}").eval["accuracy"] == whole.eval["accuracy"]


@pytest.mark.heavy
def test_frozen_folds_share_one_pass_and_are_pooled_into_one_row(run, tmp_path, monkeypatch):
    passes, original = [], packed_runner.ForwardPass.__call__
    monkeypatch.setattr(
        packed_runner.ForwardPass, "__call__", lambda *given: passes.append(1) or original(*given)
    )
    settings = f"{FITTED} tuning=frozen trainer.steps=2 data.folds=3 cache_dir={tmp_path}/cache"
    runs = [run(settings, f"data.fold={fold}") for fold in range(3)]
    assert len(passes) == 1
    again = experiments.run("mode=eval", f"run={runs[1].run}")  # through the encoder
    assert again.eval["loss"] == pytest.approx(runs[1].eval["loss"], abs=1e-4)
    held_out = [each for result in runs for each in jsonl(f"{result.run}/predictions/eval.jsonl")]
    assert len({each["id"] for each in held_out}) == len(held_out) == 120
    [column] = Ranking(read_runs([str(tmp_path / "outputs")])).columns
    [cell] = column.cells
    gold, predicted = zip(*((each["gold"], each["label"]) for each in held_out), strict=True)
    assert cell.values.tolist() == [pytest.approx(f1_score(gold, predicted, average="macro"))]
    experiments.run("mode=report", f"run={tmp_path / 'outputs'}", f"output={tmp_path / 'report'}")
    assert json.loads((tmp_path / "report/report.json").read_text())["examples"] == 120


def test_with_few_rows_the_recipe_holds_none_out_and_is_set_beside_baselines(run, tmp_path):
    with open(SAMPLES / "tickets/train.csv") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    with open(tmp_path / "train.csv", "w", newline="") as file:  # with skipped rows, and ids that say nothing
        messy = [row for pair in rows for row in (["", "skipped", ""], ["7", *pair])]
        csv.writer(file).writerows([["id", "text", "label"], *messy])
    result = run(f"task=classify recipe=quick data.train={tmp_path}/train.csv trainer.epochs=0").details
    estimate = jsonl(f"{result['run']}/predictions/cross_validation.jsonl")
    assert "eval" not in result and [row["gold"] for row in estimate] == [label for _, label in rows]
    assert result["baselines"]["majority"]["accuracy"] == 0.25
    assert result["baselines"]["tfidf"]["accuracy"] > 0.5 > result["cross_validation"]["accuracy"]
    assert "is below that of TF-IDF" in result["remarks"]["cross_validation"]["warning_below_baseline"]


def test_tfidf_learns_again_when_only_a_description_changes(toy, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\nsome words,first\nsome words,second\n")
    (tmp_path / "eval.csv").write_text("text,label\nzebra,first\nyak,second\n")
    files = (
        f"data.train={tmp_path}/train.csv",
        f"data.eval={tmp_path}/eval.csv",
        f"task.labels={tmp_path}/c.txt",
    )
    for first, second, accuracy in [("zebra", "yak", 1), ("yak", "zebra", 0)]:
        (tmp_path / "c.txt").write_text(f"first\t{first}\nsecond\t{second}\n")
        fitted = fitted_to_data(task_for(*toy, "task=classify", *files))
        baselines = fitted.baselines("eval", {"macro_f1": 1.0}, fitted.scorer.metrics[0])
        assert baselines.scores["tfidf"]["accuracy"] == accuracy


@pytest.mark.heavy
def test_scores_are_fitted_too(run):
    result = run(FITTED, "task.kind=regression", "trainer.epochs=0").details
    gold = [each["gold"] for each in jsonl(f"{result['run']}/predictions/eval.jsonl")]
    assert result["baselines"]["majority"]["mse"] == pytest.approx(np.var(gold))
    assert result["eval"]["mse"] < 2 * np.var(gold)  # a random head is off by the whole mean


@pytest.mark.heavy
def test_tuned_thresholds_travel_with_the_run_and_its_exports(run):
    settings = "task=classify data=sample task.kind=multilabel trainer.steps=1 export_format=huggingface"
    plain, tuned = run(settings), run(settings, "task.thresholds=tuned", "export=true")
    assert tuned.eval["macro_f1"] > plain.eval["macro_f1"]
    thresholds = Run(tuned.run).read("model/decisions.json")["thresholds"]
    assert (
        json.loads(Path(tuned.run, "export/huggingface/config.json").read_text())["thresholds"] == thresholds
    )
    for each in experiments.load(tuned.run).predict(["my parcel is late", "refund me"]):
        pairs = zip(each["probabilities"].items(), thresholds, strict=True)
        assert each["labels"] == [name for (name, probability), least in pairs if probability >= least]
    assert experiments.run("mode=eval", f"run={tuned.run}").eval["macro_f1"] == tuned.eval["macro_f1"]
