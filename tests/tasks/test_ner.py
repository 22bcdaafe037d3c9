import csv
import itertools
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from seqeval import metrics as seqeval
from seqeval import scheme

import experiments
from experiments import UserError
from experiments.datasets.examples import Split
from experiments.tasks.ner import documents, tags
from experiments.tasks.ner.review import review
from experiments.tasks.ner.scorer import NerScorer

from support import SAMPLES, built, examples_of, jsonl, task_for

REFERENCES = Path(__file__).parents[1] / "models/references"
WORDS = [["#", "Mira", "Holt", "Lund", "left"], ["#rain", "in", "Harwick"]]
CHUNKS = [[("PER", 1, 3), ("PER", 3, 4)], [("LOC", 2, 3)]]
IOB2 = [["O", "B-PER", "I-PER", "B-PER", "O"], ["O", "O", "B-LOC"]]


def of_spans(text, spans):
    return documents.of_text("", text, [documents.entity_of(each, "") for each in spans], "")


def read(toy, path, *more):
    found = examples_of(task_for(*toy, "task=ner", f"data.train={path}", "data.holdout=0", *more))
    return [each.words for each in found], [tags.chunks(each.tags) for each in found]


@pytest.mark.parametrize(
    "spelled",
    [
        IOB2,
        [["O", "I-PER", "I-PER", "B-PER", "O"], ["O", "O", "I-LOC"]],
        [["O", "B-PER", "E-PER", "S-PER", "O"], ["O", "O", "S-LOC"]],
        [["O", "I-PER", "E-PER", "I-PER", "O"], ["O", "O", "I-LOC"]],
        [["O", "I-PER", "E-PER", "E-PER", "O"], ["O", "O", "E-LOC"]],
        [["O", "B-PER", "L-PER", "U-PER", "O"], ["O", "O", "U-LOC"]],
        [["O", "PER-B", "PER-I", "PER-B", "O"], ["O", "O", "LOC-B"]],
        [["O", "B_PER", "M_PER", "S_PER", "O"], ["O", "O", "S_LOC"]],
    ],
)
@pytest.mark.parametrize(
    ("line", "between", "columns"),
    [
        ("{}\t{}\r\n", "\t\r\n", "null"),
        ("{} NN {}\n", " \n\n# text = a b\n", "null"),
        ("7\t{}\t{}\t_\n", "\n# a comment\n", "[n,tokens,tags,rest]"),
    ],
)
def test_conll_in_its_dialects(toy, tmp_path, spelled, line, between, columns):
    sentences = ["".join(map(line.format, words, own)) for words, own in zip(WORDS, spelled, strict=True)]
    (tmp_path / "t.txt").write_bytes(
        ("\ufeff-DOCSTART- -X- O\n" + between + between.join(sentences)).encode()
    )
    assert read(toy, tmp_path / "t.txt", f"data.columns={columns}") == (WORDS, CHUNKS)


def test_tables_of_words_and_tags(toy, tmp_path):
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    rows = list(zip(WORDS, IOB2, strict=True))
    (tmp_path / "t.jsonl").write_text(
        "".join(json.dumps({"tokens": w, "ner_tags": list(map(names.index, t))}) + "\n" for w, t in rows)
    )
    with pytest.raises(UserError, match=r"line 1: .*task.tag_names"):
        read(toy, tmp_path / "t.jsonl")
    assert read(toy, tmp_path / "t.jsonl", f"task.tag_names=[{','.join(names)}]") == (WORDS, CHUNKS)
    for spell in (str, " ".join, lambda own: str(np.array(own))):
        with open(tmp_path / "t.csv", "w", newline="") as file:
            csv.writer(file).writerows([("tokens", "tags"), *(map(spell, row) for row in rows)])
        assert read(toy, tmp_path / "t.csv") == (WORDS, CHUNKS)


def test_spans_as_doccano_and_label_studio_export_them(toy, tmp_path):
    text = "😀 Mira Holt, 在东京"
    studio = [
        {"start": 3, "end": 12, "text": "Mira Holt", "labels": ["PER"]},
        {"start": 15, "end": 17, "text": "东京", "labels": ["LOC"]},
    ]
    for record in (
        {"text": text, "label": [[2, 11, "PER"], [14, 16, "LOC"]]},
        {
            "text": text,
            "entities": [
                {"start_offset": 2, "end_offset": 11, "label": "PER"},
                {"start_offset": 14, "end_offset": 16, "label": "LOC"},
            ],
        },
        {"text": text, "label": studio},
        {
            "data": {"text": text},
            "annotations": [{"result": [{"from_name": "label", "value": each} for each in studio]}],
        },
    ):
        (tmp_path / "t.json").write_text(json.dumps([record]))
        assert read(toy, tmp_path / "t.json")[1] == [[("PER", 1, 3), ("LOC", 5, 7)]]
    odd = of_spans(text, [[3, 11, "PER"], [7, 11, "NAME"]])
    assert (tags.chunks(odd.tags), odd.warnings) == (
        [("PER", 1, 3)],
        [documents.CUTTING, documents.OVERLAPPING],
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.conll", "a\tO\nb\nc\tO\n", "line 2: 1 column"),
        ("t.conll", "a\tO\nb\tNOUN\n", "line 2: 'NOUN' is not a tag"),
        ("t.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: there are 2 words and 1 tags"),
        ("t.jsonl", '{"text": "a b", "label": [[2, 9, "X"]]}', "line 1: the span from 2 to 9"),
    ],
)
def test_what_cannot_be_read_names_its_line(toy, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read(toy, tmp_path / name)


@pytest.mark.parametrize(
    ("letters", "strict"), [("BI", scheme.IOB2), ("BIES", scheme.IOBES), ("IE", scheme.IOE2)]
)
def test_the_scorer_equals_seqeval(letters, strict):
    draw, names = random.Random(0), ["O", *(f"{letter}-{kind}" for letter in letters for kind in "xy")]
    predicted = [draw.choices(names, k=draw.randint(1, 12)) for _ in range(400)]
    gold = [[tag if draw.random() < 0.8 else draw.choice(names) for tag in own] for own in predicted]

    def ours(gold):
        return NerScorer().score(
            [{"gold": one, "tags": other} for one, other in zip(gold, predicted, strict=True)]
        )

    with warnings.catch_warnings(action="ignore"):
        report = seqeval.classification_report(gold, predicted, output_dict=True)
    for own, theirs in [
        (ours(gold), report["micro avg"]),
        *((ours(gold)["per_class"][kind], report[kind]) for kind in "xy"),
    ]:
        assert [own[key] for key in ("precision", "recall", "f1")] == pytest.approx(
            [theirs[key] for key in ("precision", "recall", "f1-score")]
        )
    valid = [tags.as_iob2(tags.chunks(own), len(own)) for own in gold]
    if strict is scheme.IOBES:
        valid = [
            [
                tag if tag == "O" or after.startswith("I") else {"B": "S", "I": "E"}[tag[0]] + tag[1:]
                for tag, after in zip(own, [*own[1:], "O"], strict=True)
            ]
            for own in valid
        ]
    if strict is scheme.IOE2:
        valid = [
            [
                tag if tag == "O" else "EI"[after[0] == "I"] + tag[1:]
                for tag, after in zip(own, [*own[1:], "O"], strict=True)
            ]
            for own in valid
        ]
    assert ours(valid)["strict_f1"] == pytest.approx(
        seqeval.f1_score(valid, predicted, mode="strict", scheme=strict)
    )


@pytest.mark.parametrize(
    ("name", "f1", "strict"), [("uh_ritual", 0.418632, None), ("spinningbytes.txt", 0.407777, 0.413055)]
)
def test_the_shared_tasks_submissions_get_their_published_scores(data, name, f1, strict):
    files = (
        f"data.eval={data}/wnut17/emerging.test.annotated",
        f"predictions={data}/wnut17/submissions/{name}",
    )
    scores = experiments.run("mode=score", "task=ner", *files).eval
    assert (scores["examples"], scores["f1"]) == (1287, pytest.approx(f1, abs=1e-6))
    assert scores["strict_f1"] == pytest.approx(strict or f1, abs=1e-6)


def test_predictions_are_scored_in_each_format_that_has_their_tags(tmp_path):
    (tmp_path / "gold.conll").write_text("Mira B-PER\nleft O\n\nin O\nHarwick B-LOC\n")
    predictions = [
        {"id": "0", "entities": [{"text": "Mira"}], "tokens": ["Mira", "left"], "tags": ["B-PER", "O"]},
        {"id": "1", "entities": [], "tokens": [], "tags": []},
        {"id": "2", "entities": [], "tokens": ["in", "Harwick"], "tags": ["O", "O"]},
    ]
    for name, form in NerScorer().file_formats("mine", {}, with_gold=False).items():
        (tmp_path / name).write_text(form.text(predictions))
    command = "mode=score", "task=ner", f"data.eval={tmp_path}/gold.conll"
    for name in ("mine.jsonl", "mine.conll"):
        scores = experiments.run(*command, f"predictions={tmp_path / name}").eval
        assert (scores["examples"], scores["precision"], scores["recall"]) == (2, 1, 0.5)
    with pytest.raises(UserError, match=r"Give the \.jsonl or the \.conll file"):
        experiments.run(*command, f"predictions={tmp_path}/mine.csv")


def test_decoding_finds_the_best_valid_sequence():
    names, draw = tags.names_for("xy"), np.random.default_rng(0)
    paths = [
        path
        for path in itertools.product(range(5), repeat=4)
        if (own := [names[each] for each in path]) == tags.as_iob2(tags.chunks(own), 4)
    ]
    for logits in draw.normal(size=(40, 4, 5)):
        assert tuple(tags.best_path(logits)) == max(paths, key=lambda path: logits[range(4), path].sum())


@pytest.mark.parametrize("model", ["mpnet", "deberta_v3", "modernbert"])
def test_long_documents_in_any_script_get_their_entities_back_from_perfect_logits(model):
    task = task_for("task=ner", "data=sample", f"model.source={REFERENCES / model}", "task.max_length=16")
    fitted = task.fit({"train": Split("train", (str(SAMPLES / "ner/train.conll"),))})
    draw, words = (
        random.Random(0),
        ["lamp", "Zoe\u0308", "𝒳y", "😀", "👩\u200d🔬", "東京", "é", "x" * 90, "\u200b", "(a)"],
    )
    for _ in range(60):
        text, spans = "", []
        for word in draw.choices(words, k=draw.randint(0, 40)):
            spans += [[len(text), len(text) + len(word), "place"]] if draw.random() < 0.3 else []
            text += word + draw.choice([" ", "\n", "  "])
        document = of_spans(text, spans)
        [encoded] = fitted.featurizer.featurize([document], Split("eval", ()))
        assert max(len(each["tokens"]) for each in encoded.features) <= 16
        assert sum(np.count_nonzero(each["tags"]) for each in encoded.features) == len(
            encoded.metadata["offsets"]
        )
        outputs = [{"logits": 9.0 * np.eye(8)[each["tags"], 1:]} for each in encoded.features]
        found = fitted.scorer.decode(encoded.metadata, outputs)["entities"]
        assert [[each["start"], each["end"], each["type"]] for each in found] == spans


@pytest.mark.heavy
def test_a_tagger_learns_and_its_conll_file_gets_the_same_score(run, tmp_path):
    sentences = SAMPLES / "ner/train.conll"
    settings = f"task=ner data.train={sentences} data.eval={sentences} task.max_length=12"
    settings += " trainer.steps=150 trainer.eval_every=150 optimizer.lr=0.02"
    result = run(settings)
    assert result.eval["f1"] > 0.8 and result.eval["examples"] == 16
    scored = experiments.run(
        "mode=score", f"run={result.run}", f"predictions={result.run}/predictions/eval.conll"
    )
    assert scored.eval["f1"] == result.eval["f1"]
    (tmp_path / "new.txt").write_text("We met Mira Holt in Harwick.\n\n")
    experiments.run(
        "mode=predict", f"run={result.run}", f"data.test={tmp_path}/new.txt", f"output={tmp_path}/out"
    )
    first, empty = jsonl(tmp_path / "out/test.jsonl")
    assert {"text": "Harwick", "type": "place", "start": 20, "end": 27}.items() <= first["entities"][
        -1
    ].items()
    assert empty["entities"] == []


def test_mistakes_are_sorted_into_kinds_and_keep_their_rows():
    gold = ["B-PER", "I-PER", "O"]
    predicted = [gold, ["B-LOC", "I-LOC", "O"], ["B-PER", "O", "O"], ["O", "O", "B-LOC"]]
    tagged = [
        {
            "id": "",
            "tokens": ["Mira", "Holt", "left"],
            "gold": gold,
            "tags": spelled,
            "entities": [{"confidence": row / 4}],
        }
        for row, spelled in enumerate(predicted)
    ]
    findings = review(NerScorer(), [None] * 4, tagged)
    assert set(findings.figures["mistakes"].values()) == {1}
    assert [(mistake.row, mistake.gold, mistake.predicted) for mistake in findings.mistakes] == [
        (3, "", "left (LOC)"),
        (2, "Mira Holt (PER)", "Mira (PER)"),
        (1, "Mira Holt (PER)", "Mira Holt (LOC)"),
        (3, "Mira Holt (PER)", ""),
    ]


@pytest.mark.hub("dslim/bert-base-NER")
def test_a_published_tagger_gives_transformers_logits():
    from experiments.core.backend import tf

    expected = json.loads((REFERENCES / "tagger.json").read_text())
    fitted = task_for("mode=predict", "task=ner", f"model.source={expected['source']}").load(None)
    [encoded] = fitted.featurizer.featurize(
        [documents.of_text("", expected["text"], None, "")], Split("test", ())
    )
    assert encoded.features[0]["tokens"] == expected["tokens"]
    tokens = tf.constant([expected["tokens"]])
    logits = built(fitted)[0].serve(tokens, tf.ones_like(tokens), tf.zeros_like(tokens))["logits"][0].numpy()
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-4)
    found = fitted.scorer.decode(encoded.metadata, [{"logits": logits}])["entities"]
    assert [(each["text"], each["type"]) for each in found] == [("Mira Holt", "PER"), ("Lisbon", "LOC")]
