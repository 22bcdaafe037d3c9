"""The no-answer threshold: how it is chosen, and that the score is that of the answers that users get."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from official.nlp.tools import squad_evaluate_v2_0

import experiments
from experiments.contract.promises import PROMISES
from experiments.contract.subject import Subject
from experiments.runs.folder import Run
from experiments.tasks.nq.scorer import NqScorer, OwnPageScorer
from experiments.tasks.nq.threshold import best_threshold, threshold_in

from support import jsonl

FACTS = {"where was it made": "It was made in {}.", "what color": "The color is {}."}
VALUES = {"where was it made": ["Oslo", "Lisbon", "Harwick"], "what color": ["red", "blue", "green"]}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-6, 6), st.sampled_from([-1, 0, 0.5, 1])), max_size=8))
def test_no_threshold_gains_more_and_no_score_lies_on_it(rows):
    scores, gains = np.array(rows, float).reshape(-1, 2).T
    threshold = best_threshold(scores, gains)
    assert gains[scores > threshold].sum() == max(gains[scores > cut].sum() for cut in range(-7, 7))
    assert all(abs(scores - threshold) >= 0.25)


@pytest.mark.parametrize(
    ("rows", "threshold"),
    [
        ([(2, "Oslo", ""), (10, "Oslo", "Oslo")], 4),  # it would answer everything
        ([(-8, "Oslo", ""), (-4, "Oslo", "Oslo")], -5),  # it would decline everything
        ([(-6, "red", "Oslo"), (3, "Oslo", "Oslo")], -7),  # a wrong answer is no reason to decline
        ([(5, "Oslo", "Oslo"), (9, "Oslo", "Oslo")], 0),  # nothing speaks for another one
    ],
)
def test_the_threshold_moves_either_way_and_only_as_the_rows_ask(rows, threshold):
    answers = [
        {"long_answer_score": score, "short_answer_text": text, "gold_texts": [gold] * bool(gold)}
        for score, text, gold in rows
    ]
    assert OwnPageScorer(None, None).tune(answers).chosen["long_answer_threshold"] == threshold


def test_official_records_choose_a_threshold_and_keep_their_answers():
    def page(score, gold):
        spans = [
            {"start_token": at, "end_token": at + 2 * (at > 0), "start_byte": -1, "end_byte": -1}
            for at in (1, gold)
        ]
        given, annotated = (
            {"long_answer": span, "short_answers": [], "yes_no_answer": "NONE"} for span in spans
        )
        return given | {"long_answer_score": score, "gold": [annotated]}

    pages = [page(4, -1), page(8, 1), page(12, 1)]
    tuned = NqScorer(None, None).tune(pages)
    assert (tuned.chosen["long_answer_threshold"], tuned.bears_on_scores) == (5, False)
    assert list(map(tuned.decide, pages)) == pages


def test_a_threshold_holds_only_with_the_ranker_that_it_was_chosen_with():
    assert threshold_in({"long_answer_threshold": 3.0, "ranker": None}, None) == 3
    assert threshold_in({"long_answer_threshold": 3.0, "ranker": "another"}, None) == 0


def manuals():
    """Each has one of two facts, and is asked for both."""
    for number in range(12):
        told = list(FACTS)[number % 2]
        value = VALUES[told][number % 3]
        context = "\n".join(np.roll([FACTS[told].format(value), "The price is low."], number // 6))
        for question in FACTS:
            yield {"question": question, "context": context, "answer": value * (question == told)}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    """It is trained on no question without an answer, and so has an answer to all of them."""
    folder = tmp_path_factory.mktemp("manuals")
    table = write(folder / "manuals.jsonl", manuals())
    command = (
        f"task=nq data.train={table} data.eval={table} data.test={table} output_dir={folder} "
        "task.include_unknowns=0 trainer.steps=30 trainer.eval_every=15 optimizer.lr=1e-2 model.dropout=0 "
        "task.max_length=64 trainer.batch_size=12"
    )
    return experiments.run(*toy, *command.split()), table


@pytest.mark.heavy
def test_the_headline_is_squads_f1_of_the_answers_that_are_given(trained, tmp_path):
    result, table = trained
    opened = f"run={result.run}", f"data.test={table}"
    experiments.run("mode=predict", *opened, f"output={tmp_path}")
    with open(tmp_path / "test.csv", newline="", encoding="utf-8-sig") as file:
        texts = [row["short_answer_text"] for row in csv.DictReader(file)]
    marks = [
        squad_evaluate_v2_0._compute_f1(row["answer"], text)
        for row, text in zip(manuals(), texts, strict=True)
    ]
    headline = result.details["metric"]
    assert result.eval["examples"] == result.test["examples"] == len(marks)
    assert result.eval[headline] == result.test[headline] == pytest.approx(np.mean(marks))
    assert result.details["best_score"] == result.eval[headline]  # the weights were chosen by it too
    assert min(answer["long_answer_score"] for answer in jsonl(tmp_path / "test.jsonl")) > 0
    assert 0 < texts.count("") < len(texts)  # so the threshold is what declines them

    for name in ("test.csv", "test.jsonl"):
        scored = experiments.run("mode=score", *opened, f"predictions={tmp_path / name}")
        assert scored.eval[headline] == pytest.approx(np.mean(marks))
    answers = experiments.load(result.run).predict(manuals())
    assert [answer["short_answer_text"] for answer in answers] == texts
    assert list(map(set, answers)) == list(map(set, jsonl(tmp_path / "test.jsonl")))
    stored = jsonl(f"{result.run}/predictions/test.jsonl")
    assert [answer["short_answer_text"] for answer in stored] == texts
    official = json.loads((tmp_path / "test.json").read_text())["predictions"]
    assert all(answer["long_answer"]["start_token"] >= 0 for answer in official)

    experiments.run("mode=report", f"run={result.run}")
    with open(f"{result.run}/report/errors.csv", newline="", encoding="utf-8-sig") as file:
        confidences = [row["confidence"] for row in csv.DictReader(file)]
    assert len(confidences) == sum(mark < 1 for mark in marks) and all(confidences)
    accounts = result.details["accounts"]
    assert ("the thresholds" in accounts["eval"]["chosen"], accounts["test"]["chosen"]) == (True, [])


def other_step(result):
    """The evaluation of the weights that were not kept, and the threshold that it chose."""
    run = Run(result.run)
    [logged] = [each for each in run.read("history.json")["eval"] if each["step"] != run.step_of("best")]
    threshold = run.checkpoints.state(logged["step"])["decisions"]["long_answer_threshold"]
    assert threshold != run.read("model/decisions.json")["long_answer_threshold"]
    return logged, threshold


@pytest.mark.heavy
def test_other_weights_answer_as_their_own_evaluation_scored_them(trained):
    result, (logged, threshold) = trained[0], other_step(trained[0])
    checkpoint = f"checkpoint={logged['step']}"
    again = experiments.run("mode=eval", f"run={result.run}", checkpoint)
    assert again.eval["short-text-f1"] == pytest.approx(logged["short-text-f1"])
    assert list(again.details["accounts"]["eval"]["chosen"]) == ["the thresholds"]
    answers = experiments.load(result.run, checkpoint).predict(manuals())
    assert all(answer["has_answer"] == (answer["long_answer_score"] > threshold) for answer in answers)


@pytest.mark.heavy
def test_an_unfinished_run_answers_with_its_threshold(trained, tmp_path):
    result = trained[0]
    run = Run(str(shutil.copytree(result.run, tmp_path / "run")))
    run.update_result(status="interrupted")
    Path(run.file("model/decisions.json")).unlink()
    assert [answer["has_answer"] for answer in experiments.load(run.path).predict(manuals())] == [
        answer["has_answer"] for answer in jsonl(f"{result.run}/predictions/eval.jsonl")
    ]


@pytest.mark.heavy
def test_a_report_covers_all_folds(run, tmp_path):
    table = write(tmp_path / "manuals.jsonl", manuals())
    settings = f"task=nq data.train={table} data.folds=2 trainer.steps=0 task.max_length=64"
    folds = [run(settings, f"data.fold={fold}") for fold in range(2)]
    experiments.run("mode=report", f"run={folds[1].run}")
    report = json.loads(Path(folds[1].run, "report/report.json").read_text())
    marks, counts = ([fold.eval[key] for fold in folds] for key in ("short-text-f1", "examples"))
    assert (report["examples"], report["score"]) == (24, pytest.approx(np.average(marks, weights=counts)))
    assert report["groups"] == len({row["context"] for row in manuals()})


@pytest.mark.heavy
def test_an_export_of_other_weights_keeps_their_threshold(trained, tmp_path):
    logged, threshold = other_step(trained[0])
    opened = f"run={trained[0].run}", f"checkpoint={logged['step']}"
    experiments.run("mode=export", *opened, "export_format=onnx", f"output={tmp_path}")
    answers = experiments.load(tmp_path / "onnx").predict(manuals())
    assert all(answer["has_answer"] == (answer["long_answer_score"] > threshold) for answer in answers)
    assert f"exceeds {threshold:.4f}" in (tmp_path / "onnx/README.md").read_text()


@pytest.mark.heavy
def test_every_export_keeps_the_threshold(trained):
    run = Path(trained[0].run)
    threshold = json.loads((run / "model/decisions.json").read_text())["long_answer_threshold"]
    for name in ("onnx", "saved_model"):
        experiments.run("mode=export", f"run={run}", f"export_format={name}")
    expected = [answer["has_answer"] for answer in jsonl(run / "predictions/eval.jsonl")]
    assert [
        answer["has_answer"] for answer in experiments.load(run / "export/onnx").predict(manuals())
    ] == expected
    saved = json.loads((run / "export/saved_model/1/assets.extra/decisions.json").read_text())
    config = json.loads((run / "export/onnx/config.json").read_text())
    assert saved["long_answer_threshold"] == config["decisions"]["long_answer_threshold"] == threshold
    assert f"exceeds {threshold:.4f}" in (run / "export/onnx/README.md").read_text()


@pytest.mark.heavy
def test_the_contract_refuses_a_headline_at_the_best_threshold(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(OwnPageScorer, "metrics", (*NqScorer.metrics, *OwnPageScorer.metrics[:2]))
    table = write(tmp_path / "manuals.jsonl", manuals())
    subject = Subject(["task=nq", *toy, f"data.train={table}", f"data.eval={table}"], None, tmp_path, None)
    with pytest.raises(AssertionError, match="do not tell the main metric, mean-best-threshold-f1"):
        PROMISES["score"](subject)
