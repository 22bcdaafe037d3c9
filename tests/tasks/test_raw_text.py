"""A tagger that learnt on words finds the same entities in raw text."""

import csv
import json
import random

import pytest

import experiments
from experiments.tasks.ner import words

from support import SAMPLES, jsonl


def split(text, splitting):
    return " ".join(text[start:end] for start, end in words.split(text, splitting))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pay 5.877,52, please.", "Pay 5.877,52 , please ."),
        (
            "Mr. O'Neil's e-mail (a.b@c.org) went to the U.S., via I-95...",
            "Mr. O'Neil 's e-mail ( a.b@c.org ) went to the U.S. , via I-95 ...",
        ),
        ('"@mira_h: see http://t.co/x1 #rain!"', '" @mira_h : see http://t.co/x1 #rain ! "'),
        ("Bob,Ann😀met 在东京", "Bob , Ann 😀 met 在 东 京"),
        ("Acme Corp. 's ( odd ) words :-) cost $5 .", "Acme Corp. 's ( odd ) words :-) cost $5 ."),
        ("Wow ! I met Anna (from Paris).", "Wow ! I met Anna ( from Paris ) ."),
        ("Wow ! I met Anna*Bob", "Wow ! I met Anna * Bob"),
        ("I met Anna (from Paris) !", "I met Anna ( from Paris ) !"),
        ("Il a vu «Paris». Et toi ?", "Il a vu « Paris » . Et toi ?"),
        ("Is Anna's here ?", "Is Anna 's here ?"),
        ("Acme 's in Rome: why ?", "Acme 's in Rome : why ?"),
    ],
)
def test_the_usual_words(text, expected):
    assert split(text, {}) == expected


def test_the_training_data_overrules_the_usual_words():
    splitting = words.learnt([["@", "mira", "saw", "Paris", "-", "based", "Ann's", "50%"]] * 3)
    assert split("@bo, a Rome-born, ate Bo's 20%!", splitting) == "@ bo , a Rome - born , ate Bo's 20% !"
    assert "mira" not in json.dumps(splitting)


@pytest.mark.heavy
def test_amounts_come_back_whole_from_raw_text(run, tmp_path):
    draw = random.Random(0)
    amounts = [f"{draw.randint(1, 9)}.{draw.randint(100, 999)},{draw.randint(10, 99)}" for _ in range(70)]
    frames = ["we owe {} , thanks .", "well , the bill is {} ."]
    sentences = [draw.choice(frames).format(amount).split() for amount in amounts]
    tagged = [
        "".join(f"{word} {'B-SUM' if word in amounts else 'O'}\n" for word in own) + "\n" for own in sentences
    ]
    (tmp_path / "t.conll").write_text("".join(tagged[:60]))
    result = run(
        f"task=ner data.train={tmp_path}/t.conll trainer.steps=60 trainer.eval_every=60 optimizer.lr=0.01"
    )
    assert result.eval["f1"] == 1 and "eval_raw" not in result.details
    texts = ["  " + " ".join(own).replace(" ,", ",").replace(" .", ".") for own in sentences[60:]]
    (tmp_path / "new.txt").write_text("\r\n".join(texts))
    experiments.run(
        "mode=predict", f"run={result.run}", f"data.test={tmp_path}/new.txt", f"output={tmp_path}/p.jsonl"
    )
    entities = [
        [(entity["text"], text[entity["start"] : entity["end"]]) for entity in prediction["entities"]]
        for prediction, text in zip(jsonl(tmp_path / "p.jsonl"), texts, strict=True)
    ]
    assert entities == [[(amount, amount)] for amount in amounts[60:]]


@pytest.mark.heavy
def test_a_score_on_raw_text_is_given_where_it_differs(run, tmp_path):
    """In raw text, the full stop after `Dr` is taken for a part of the word."""
    sentences = "ab B-X\n. O\ncd B-Y\n\n" * 2 + "Dr B-X\n. O\ncd B-Y\n\n"
    (tmp_path / "t.conll").write_text(sentences)
    result = run(
        f"task=ner data.train={tmp_path}/t.conll data.eval={tmp_path}/t.conll trainer.steps=40 "
        "trainer.eval_every=40 optimizer.lr=0.01"
    )
    assert result.eval["f1"] == 1 and result.details["eval_raw"]["f1"] == pytest.approx(5 / 6)
    assert "t.conll as raw text" in result.details["accounts"]["eval_raw"]["summary"]
    assert experiments.run("mode=eval", f"run={result.run}").eval["raw"]["f1"] == pytest.approx(5 / 6)


@pytest.mark.heavy
def test_prose_is_never_taken_for_conll_and_keeps_its_columns(run, tmp_path):
    trained = run("task=ner data=sample trainer.steps=0").run
    files = {
        "one.txt": ["Take I-95 to Boston"],
        "two.txt": ["We took the S-Bahn home", "He sent an E-mail today"],
        "three.txt": ["Anna has type O", "Bo has type A", "Zoë has type O"],
        "counted.jsonl": [json.dumps({"text": "Anna went home", "tokens": 3, "tags": "local"})],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines))
        experiments.run(
            "mode=predict",
            f"run={trained}",
            f"data.test={tmp_path / name}",
            f"output={tmp_path}/p.jsonl",
            "keep_columns=true",
        )
        predictions = jsonl(tmp_path / "p.jsonl")
        assert [" ".join(each["tokens"]) for each in predictions] == (
            lines if name.endswith("txt") else ["Anna went home"]
        )
    assert (predictions[0]["input_tags"], predictions[0]["input_tokens"]) == ("local", "3")


@pytest.mark.heavy
def test_several_columns_are_one_text_in_training_prediction_and_exports(run, tmp_path):
    from experiments.core.backend import tf

    with open(SAMPLES / "tickets/train.csv") as source, open(tmp_path / "t.csv", "w") as file:
        rows = [(*row["text"].partition(" ")[::2], row["label"]) for row in csv.DictReader(source)]
        csv.writer(file).writerows([("subject", "mail body", "label"), *rows])
    common = f"task=classify trainer.steps=2 data.train={tmp_path}/t.csv export=true"
    joined = run(common, "task.text=[subject,mail body]")
    assert joined.eval == run(common, f"data.train={SAMPLES}/tickets/train.csv", "export=false").eval
    [expected] = experiments.load(joined.run).predict(["refund my order"])
    for folder in (joined.run, f"{joined.run}/export/huggingface"):
        [found] = experiments.load(folder, "trainer.precision=float32").predict(
            [{"mail body": "my order", "subject": "refund"}]
        )
        assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-6)
    served = tf.saved_model.load(f"{joined.run}/export/saved_model/1").signatures["columns"]
    [probabilities] = served(subject=tf.constant(["refund"]), mail_body=tf.constant(["my order"]))[
        "probabilities"
    ].numpy()
    assert probabilities == pytest.approx(list(expected["probabilities"].values()), abs=1e-5)


@pytest.mark.heavy
def test_the_samples_validation_rows_do_not_pass_for_the_users(run, caplog):
    result = run(f"task=classify data=sample data.train={SAMPLES}/tickets/train.csv trainer.steps=1")
    assert "on the built-in sample's validation rows" in caplog.text
    assert "the built-in sample's eval.csv" in result.details["accounts"]["eval"]["summary"]
