import json
import random

import numpy as np
import pytest
from official.nlp.tools import squad_evaluate_v1_1, squad_evaluate_v2_0

import experiments
from experiments.datasets.examples import Split
from experiments.tasks.qa import text_marks

from support import SAMPLES, examples_of, fitted_to_data, jsonl, last_weights, task_for


@pytest.mark.parametrize("name", ["dev-v1.1.json", "dev-v2.0-half.json"])
def test_the_scorer_equals_model_gardens(data, tmp_path, name):
    articles, chance = json.loads((data / "squad" / name).read_text())["data"], random.Random(0)
    answers = {}
    for paragraph in (paragraph for article in articles for paragraph in article["paragraphs"]):
        for question in paragraph["qas"]:
            gold = [each["text"] for each in question["answers"]] or [""]
            answers[question["id"]] = chance.choice(
                [gold[-1], f"The {gold[0]}!", gold[0][:9], paragraph["context"][:50], ""]
            )
    (tmp_path / "p.json").write_text(json.dumps(answers))
    ours = experiments.run(
        "mode=score", "task=squad", f"data.eval={data}/squad/{name}", f"predictions={tmp_path}/p.json"
    ).eval
    if "v1" in name:
        theirs = squad_evaluate_v1_1.evaluate(articles, answers)
        expected = {
            "exact_match": 100 * theirs["exact_match"],
            "f1": 100 * theirs["final_f1"],
            "examples": 10570,
        }
    else:
        theirs = squad_evaluate_v2_0.evaluate(articles, answers, dict.fromkeys(answers, 0.0))
        expected = {
            "exact_match": theirs["exact"],
            "f1": theirs["f1"],
            "HasAns_f1": theirs["HasAns_f1"],
            "examples": 6078,
        }
    assert {key: ours[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("model", ["minilm", "roberta_base"])
@pytest.mark.hub
def test_logits_made_from_the_labels_decode_to_the_answers(data, model):
    sizes = ["task.max_length=128", "task.doc_stride=40", "data.limit=400", "trainer.epochs=0"]
    task = task_for("task=squad", f"model={model}", f"data.eval={data}/squad/dev-v2.0-half.json", *sizes)
    questions, exact = examples_of(task, "eval"), []
    fitted = fitted_to_data(task)
    for question, encoded in zip(
        questions, fitted.featurizer.featurize(questions, Split("eval", ())), strict=True
    ):
        outputs = [
            dict(zip(("start_logits", "end_logits"), np.eye(128)[list(each["targets"])], strict=True))
            for each in encoded.features
        ]
        answer = fitted.scorer.decode(encoded.metadata, outputs)["answer"]
        exact.append(
            text_marks.words(answer) == text_marks.words(question.answers[0][0] if question.answers else "")
        )
    assert np.mean(exact) > 0.99  # a few answers end inside a piece, or are longer than 30


@pytest.mark.heavy
def test_nq_starts_from_an_earlier_squad_runs_span_head(run, capfd):
    path = SAMPLES / "squad/train.json"
    squad = run(
        f"task=squad data.train={path} data.eval={path} trainer.steps=80 trainer.eval_every=80 "
        "optimizer.lr=0.02 model.dropout=0"
    )
    assert squad.eval["exact_match"] == 100
    [paragraph, *_] = json.loads(path.read_text())["data"][0]["paragraphs"]
    assert (
        experiments.load(squad.run).predict([(paragraph["qas"][0]["question"], paragraph["context"])])[0][
            "answer"
        ]
        == "1871"
    )
    nq = run(f"task=nq data=sample trainer.epochs=0 model.source={squad.run}")
    assert "head/span); new by design: markers, pooler, head/answer_type" in capfd.readouterr().err
    before, after = last_weights(squad), last_weights(nq)
    assert all((after[name] == value).all() for name, value in before.items())
    assert {each["answer_type"] for each in jsonl(f"{nq.run}/predictions/eval.jsonl")} == {"SHORT"}
    assert (nq.details["step"], nq.eval["examples"]) == (0, 6)
