import csv
import dataclasses
import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import experiments
from experiments import UserError
from experiments.core.backend import tf
from experiments.datasets.examples import Split
from experiments.features.features import Features
from experiments.tasks.nq import decoding, pages, scoring
from experiments.tasks.nq.featurizer import GOLD_DROPPED, AnswerType, NqFeaturizer
from experiments.tasks.nq.markers import MARKERS
from experiments.tasks.nq.pages import Page
from experiments.tasks.nq.scorer import NqScorer

from support import jsonl, prepared_for, task_for

TRAIN = Split("train", ())


@pytest.fixture(scope="module")
def task():
    return task_for("task=nq", "model=minilm")


def span(start=-1, end=-1):
    return {"start_token": start, "end_token": end, "start_byte": -1, "end_byte": -1}


def page_of(paragraphs, gold=None, shorts=(), yes_no="NONE"):
    """`shorts` are ranges of words in paragraph number `gold`."""
    tokens, candidates = ["<H1>", "Title", "</H1>"], []
    for words in paragraphs:
        candidates.append(span(len(tokens), len(tokens) + len(words) + 2) | {"top_level": True})
        tokens += ["<P>", *words, "</P>"]
    long = span() if gold is None else span(candidates[gold]["start_token"], candidates[gold]["end_token"])
    spans = [span(long["start_token"] + 1 + start, long["start_token"] + 1 + end) for start, end in shorts]
    return Page(
        1,
        "which one",
        tokens,
        candidates,
        [{"long_answer": long, "short_answers": spans, "yes_no_answer": yes_no}],
    )


def featurizer(task, **changes):
    made = task.load(None).featurizer
    return dataclasses.replace(made, settings=dataclasses.replace(made.settings, **changes))


def perfect_outputs(encoded, max_length):
    names, sizes = ("start_logits", "end_logits", "type_logits"), (max_length, max_length, 5)
    return [
        {
            name: 10 * np.eye(size)[target]
            for name, size, target in zip(names, sizes, each["targets"], strict=True)
        }
        for each in encoded.features
    ]


@pytest.mark.parametrize("name", ["long-only", "mixed"])
def test_the_scorer_equals_the_official_one(data, name):
    folder = data / "nq/scoring"
    gold = f"data.eval={folder}/nq-dev-all-annotations.jsonl.gz"
    ours = experiments.run(
        "mode=score", "task=nq", gold, f"predictions={folder}/predictions-{name}.json"
    ).eval
    official = json.loads((folder / f"scores-{name}.json").read_text())
    assert len(official) == 20
    assert {key: ours[key] for key in official} == pytest.approx(official, abs=1e-12)
    assert (ours["examples"], ours["votes"]) == (7830, 2)


@pytest.mark.hub("minilm")
def test_markers_take_the_ids_of_bert_joints_vocabulary(task, data):
    vocabulary = (data / "nq/vocab-nq.txt").read_text().split("\n")
    assert featurizer(task).markers.ids == {marker: vocabulary.index(marker) for marker in MARKERS}
    assert featurizer(task).markers["[ContextId=51]"] == vocabulary.index("[UNK]")


@pytest.mark.hub
@pytest.mark.parametrize(("model", "size"), [("bert_base_cased", 28996), ("roberta_base", 50265)])
def test_markers_that_a_vocabulary_lacks_follow_it(model, size):
    markers = featurizer(task_for("task=nq", f"model={model}")).markers
    assert sorted(markers.ids.values()) == list(range(size, size + markers.extra_words))


@pytest.mark.hub("minilm")
def test_features_are_laid_out_as_bert_joints(task):
    page = page_of([["Paris", "is", "big"], [], ["Rome", "too"]], gold=2, shorts=[(0, 1)])
    [feature] = featurizer(task).of_page(page, is_train=False).features
    pieces = dict(enumerate(task.backbone.tokenizer.pieces)) | {
        number: name for name, number in featurizer(task).markers.ids.items()
    }
    assert " ".join(pieces[token] for token in feature["tokens"]) == (
        "[CLS] [Q] which one [SEP] [ContextId=-1] [NoLongAnswer] [ContextId=0] [Paragraph=1] paris is big "
        "[ContextId=2] [Paragraph=2] rome too [SEP]"
    )
    assert (feature["first_segment_length"], feature["targets"]) == ([5], [14, 14, AnswerType.SHORT])


def as_hub_row(record):
    def parallel(records, keys):
        return {key: [each[key] for each in records] for key in keys}

    tokens = [{"token": each["token"], "is_html": each["html_token"]} for each in record["document_tokens"]]
    annotations = [
        each
        | {
            "short_answers": parallel(each["short_answers"], pages.SPAN_KEYS),
            "yes_no_answer": ["NONE", "NO", "YES"].index(each["yes_no_answer"]) - 1,
        }
        for each in record["annotations"]
    ]
    return {
        "id": str(record["example_id"]),
        "question": {"text": record["question_text"]},
        "document": {"html": record["document_html"], "tokens": parallel(tokens, ["token", "is_html"])},
        "long_answer_candidates": parallel(record["long_answer_candidates"], [*pages.SPAN_KEYS, "top_level"]),
        "annotations": parallel(annotations, ["long_answer", "short_answers", "yes_no_answer"]),
    }


@pytest.mark.hub("minilm")
@pytest.mark.heavy
def test_every_format_gives_the_same_features_and_predictions(data, run, tmp_path):
    with gzip.open(data / "nq/nq-dev-10.jsonl.gz") as file:
        records = list(map(json.loads, file))
    assert all(
        pages.is_html(each["token"]) == each["html_token"]
        for record in records
        for each in record["document_tokens"]
    )
    parquet.write_table(pyarrow.Table.from_pylist(list(map(as_hub_row, records))), tmp_path / "hub.parquet")
    paths = [data / "nq/nq-dev-10.jsonl.gz", data / "nq/simplified-nq-dev-10.jsonl", tmp_path / "hub.parquet"]
    prepared = [
        prepared_for(task_for("task=nq", "model=minilm", "trainer.epochs=0", f"data.eval={path}"))["eval"]
        for path in paths
    ]
    assert len({Path(each.shard_files()[0]).read_bytes() for each in prepared}) == 1
    results = [run(f"task=nq trainer.epochs=0 task.max_contexts=4 data.eval={path}") for path in paths[:2]]
    assert results[0].eval == results[1].eval
    assert len({Path(each.run, "predictions/eval.json").read_text() for each in results}) == 1


words = st.lists(
    st.sampled_from(["the", "Zoë", "naïve", "寿司", "1,871", "unbelievably", "(", "<", "a_b", "x\u00a0y"]),
    min_size=1,
    max_size=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(words, min_size=1, max_size=8),
    st.integers(48, 120),
    st.integers(1, 12),
    st.sampled_from(list(AnswerType)[1:]),
    st.data(),
)
@pytest.mark.hub("minilm")
def test_logits_made_from_the_labels_decode_to_the_gold(task, paragraphs, max_length, stride, kind, drawn):
    gold = drawn.draw(st.integers(0, len(paragraphs) - 1))
    places = sorted(drawn.draw(st.sets(st.integers(0, len(paragraphs[gold]) - 1), min_size=1, max_size=3)))
    shorts = [(place, place + 1) for place in places] if kind == AnswerType.SHORT else []
    page = page_of(paragraphs, gold, shorts, kind.name if kind in (AnswerType.YES, AnswerType.NO) else "NONE")
    encoded = featurizer(task, max_length=max_length, doc_stride=stride).of_page(page, is_train=False)
    assert max(len(feature["tokens"]) for feature in encoded.features) <= max_length
    prediction = decoding.decode(
        json.loads(json.dumps(encoded.metadata)), perfect_outputs(encoded, max_length), 30
    )
    [annotation] = page.annotations
    assert (prediction["long_answer"], prediction["yes_no_answer"]) == (
        annotation["long_answer"],
        annotation["yes_no_answer"],
    )
    if spans := annotation["short_answers"]:
        assert prediction["short_answers"] == [span(spans[0]["start_token"], spans[-1]["end_token"])]
    assert prediction["long_answer_score"] > 0
    assert (prediction["short_answers_score"] > 15) == (kind != AnswerType.LONG)


@pytest.mark.hub("minilm")
def test_a_dropped_gold_candidate_is_never_mislabelled(task):
    page = page_of([["one", "two"], ["three", "four"], ["five"]], gold=2, shorts=[(0, 1)])
    encoded = featurizer(task, max_contexts=3).of_page(page, is_train=False)
    assert [feature["targets"] for feature in encoded.features] == [[0, 0, AnswerType.UNKNOWN]]
    assert GOLD_DROPPED in encoded.warnings

    page.candidates[1:] = [span(7, 14) | {"top_level": True}, page.candidates[2] | {"top_level": False}]
    [feature] = featurizer(task).of_page(page, is_train=False).features
    assert [task.backbone.tokenizer.pieces[feature["tokens"][place]] for place in feature["targets"][:2]] == [
        "five",
        "five",
    ]


@pytest.mark.hub("minilm")
def test_training_samples_the_windows_without_an_answer(task):
    page = page_of([["word"] * 100] * 40, gold=0, shorts=[(0, 1)])
    every = featurizer(task, max_length=32, doc_stride=1).of_page(page, is_train=False).features
    kept = featurizer(task, max_length=32, doc_stride=1).of_page(page, is_train=True).features
    answered = [feature for feature in every if feature["targets"][2]]
    assert [feature for feature in kept if feature["targets"][2]] == answered
    assert 0.012 < (len(kept) - len(answered)) / len(every) < 0.028


@pytest.mark.hub("bert_tiny")
def test_a_model_that_fits_ten_pages_gets_their_answers_right(data, tmp_path, capfd):
    path = data / "nq/simplified-nq-train-sample.jsonl"
    windows = "task.max_length=256 task.doc_stride=110 task.max_contexts=22 task.include_unknowns=0.5"
    training = (
        "trainer.steps=200 trainer.eval_every=200 trainer.batch_size=6 optimizer.lr=1e-3 model.dropout=0"
    )
    result = experiments.run(
        "task=nq",
        "model=bert_tiny",
        f"data.train={path}",
        f"data.eval={path}",
        f"output_dir={tmp_path}",
        "trainer.precision=float32",
        *windows.split(),
        *training.split(),
    )
    assert (result.eval["examples"], result.eval["votes"]) == (10, 1)
    assert "one vote" in capfd.readouterr().err
    for page, answer in zip(jsonl(path), jsonl(f"{result.run}/predictions/eval.jsonl"), strict=True):
        [gold] = page["annotations"]
        if gold["long_answer"]["start_token"] >= 0:
            assert answer["long_answer"]["start_token"] == gold["long_answer"]["start_token"]
        if shorts := gold["short_answers"]:
            assert answer["short_answers"] == [span(shorts[0]["start_token"], shorts[-1]["end_token"])]

    scored = experiments.run(
        "mode=score", "task=nq", f"data.eval={path}", f"predictions={result.run}/predictions/eval.json"
    )
    assert scored.eval.items() <= result.eval.items()
    questions = [
        {key: page[key] for key in ("question_text", "document_text", "long_answer_candidates")}
        | {"example_id": str(page["example_id"])}
        for page in jsonl(path)[:3]
    ]
    (tmp_path / "kaggle.jsonl").write_text("\n".join(map(json.dumps, questions)))
    experiments.run(
        "mode=predict", f"run={result.run}", f"data.test={tmp_path}/kaggle.jsonl", f"output={tmp_path}/out"
    )
    with (
        open(tmp_path / "out/submission.csv") as ours,
        open(f"{result.run}/predictions/eval-submission.csv") as runs,
    ):
        assert [row[0] for row in csv.reader(ours)] == [row[0] for row in csv.reader(runs)][:7]


def test_the_submission_is_cut_at_the_best_thresholds():
    answer = {
        "example_id": -5,
        "long_answer": span(1, 9),
        "long_answer_score": 2.0,
        "short_answers": [span(2, 3)],
        "short_answers_score": 1.0,
        "yes_no_answer": "NONE",
    }
    other = answer | {
        "example_id": 6,
        "long_answer_score": 1.9,
        "short_answers": [],
        "short_answers_score": 4.0,
        "yes_no_answer": "NO",
    }
    thresholds = {"long-best-threshold": 2.0, "short-best-threshold": 1.5}
    submission = NqScorer(None, None).file_formats("test", thresholds, with_gold=False)["submission.csv"]
    rows = list(map(tuple, csv.reader(submission.text([answer, other]).splitlines())))
    assert rows == [
        ("example_id", "PredictionString"),
        ("-5_long", "1:9"),
        ("-5_short", ""),
        ("6_long", ""),
        ("6_short", "NO"),
    ]


@pytest.mark.hub("minilm")
@pytest.mark.heavy
def test_ready_bert_joint_records_train(task, data, tmp_path):
    path = tmp_path / "nq-train.tfrecords-00000-of-00001"
    unparsed = list(pages.read(str(data / "nq/simplified-nq-train-sample.jsonl")))
    features = [
        feature
        for each in featurizer(task, max_length=64, include_unknowns=0.05).featurize(unparsed, TRAIN)
        for feature in each.features
    ]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number, feature in enumerate(features):
            tokens, [first_segment_length], targets = feature.values()
            padding = [0] * (64 - len(tokens))
            columns = {
                "unique_ids": [number],
                "input_ids": [*tokens, *padding],
                "input_mask": [1] * len(tokens) + padding,
            }
            columns["segment_ids"] = (
                [0] * first_segment_length + [1] * (len(tokens) - first_segment_length) + padding
            )
            columns |= {
                name: [value]
                for name, value in zip(
                    ("start_positions", "end_positions", "answer_types"), targets, strict=True
                )
            }
            example = tf.train.Example()
            for name, values in columns.items():
                example.features.feature[name].int64_list.value.extend(values)
            writer.write(example.SerializeToString())
    read = featurizer(task).featurize(list(task.reader.read(Split("train", (str(path),)))), TRAIN)
    assert [each.features[0] for each in read] == features
    result = experiments.run(
        "task=nq", "model=minilm", f"data.train={path}", "trainer.steps=1", f"output_dir={tmp_path}"
    )
    assert result.details["metric"] == "loss"
    assert "type_accuracy" in result.eval


@pytest.mark.hub("minilm")
@pytest.mark.heavy
def test_workers_prepare_what_one_process_does(data, tmp_path, monkeypatch):
    def prepared(shard_size):
        monkeypatch.setattr(NqFeaturizer, "shard_size", shard_size)
        overrides = [
            f"data.train={data}/nq/simplified-*.jsonl",
            "data.holdout=0",
            f"cache_dir={tmp_path}/{shard_size}",
        ]
        features: Features = prepared_for(task_for("task=nq", "model=minilm", *overrides))["train"]
        return b"".join(Path(file).read_bytes() for file in features.shard_files())

    assert prepared(3) == prepared(64)


@pytest.mark.hub("minilm")
@pytest.mark.heavy
def test_a_cut_off_gzip_or_a_bad_line_names_file_and_line(data, tmp_path, monkeypatch):
    lines = (data / "nq/simplified-nq-dev-10.jsonl").read_bytes().splitlines(keepends=True)
    cases = {
        "cut.jsonl.gz": (gzip.compress(b"".join(lines))[:-9000], r"line \d+: the gzip data is cut off"),
        "bad.jsonl": (b"".join([*lines[:6], b'{"example_id": 1\n']), "line 7: not valid JSON"),
        "part.jsonl": (b'{"document_text": "hello"}\n', "line 1: this is not a Natural Questions example"),
        "other.jsonl": (b'{"text": "hello"}\n', r"line 1: there is no column 'question'\. "),
    }
    for name, (content, message) in cases.items():
        # Only one error comes back through workers, which are slow to start.
        monkeypatch.setattr(NqFeaturizer, "shard_size", 2 if name == "bad.jsonl" else 64)
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=f"{name}, {message}"):
            prepared_for(
                task_for("task=nq", "model=minilm", f"data.train={tmp_path / name}", "data.holdout=0")
            )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"long_answer": span(5, 5)}, "does not end after"),
        ({"long_answer": span(5, -1)}, "half null"),
        ({"yes_no_answer": "YES", "short_answers": [span(1, 2)]}, "both a yes/no answer and a short span"),
    ],
)
def test_predictions_that_the_official_scorer_refuses_are_refused(tmp_path, change, message):
    prediction = {"example_id": 1, "long_answer_score": 0, "short_answers_score": 0} | change
    (tmp_path / "p.json").write_text(json.dumps({"predictions": [prediction]}))
    with pytest.raises(UserError, match=message):
        scoring.read_predictions(str(tmp_path / "p.json"))


def test_a_file_is_not_scored_against_pages_that_share_an_id(tmp_path):
    gold = [
        {
            "example_id": 1,
            "annotations": [{"long_answer": long, "short_answers": [], "yes_no_answer": "NONE"}],
        }
        for long in (span(0, 3), span(3, 6))
    ]
    (tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, gold)))
    prediction = {
        "example_id": 1,
        "long_answer": span(3, 6),
        "long_answer_score": 0,
        "short_answers_score": 0,
    }
    (tmp_path / "p.json").write_text(json.dumps({"predictions": [prediction]}))
    with pytest.raises(UserError, match="the same example_id"):
        experiments.run(
            "mode=score", "task=nq", f"data.eval={tmp_path}/gold.jsonl", f"predictions={tmp_path}/p.json"
        )
