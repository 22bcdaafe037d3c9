"""A file is read at once, or its message has keys that work as they stand."""

import csv
import io
import json
import re
import shlex

import pandas
import pyarrow
import pytest
from pyarrow import parquet

from experiments import UserError
from experiments.core.console import start_logging
from experiments.datasets.examples import Skipped
from experiments.tasks.ner import tags

from support import examples_of, task_for

ROWS = [
    (f"My {thing} has stopped working since {day}", label)
    for thing, label in [("lamp", "repair"), ("card", "billing")]
    for day in ("Monday", "Friday", "Noël")
]
SENTENCE = [
    ("Mira", "B-PER"),
    ("Holt", "I-PER"),
    ("has", "O"),
    ("left", "O"),
    ("Harwick", "B-LOC"),
    (".", "O"),
]
WORDS, TAGS = map(list, zip(*SENTENCE, strict=True))
TEXT, SPANS = "Mira Holt has left Harwick.", [[0, 9, "PER"], [19, 26, "LOC"]]
OBJECTS = [{"start": start, "end": end, "label": kind} for start, end, kind in SPANS]


def advised_keys(message):
    """As a shell would take them. Of alternatives, the first."""
    found = re.findall(r"(?<!\S)((?:data|task)\.\w+)=('[^']*'|[^\s']\S*)", message)
    values = {key: shlex.split(value.rstrip(".,"))[0] for key, value in reversed(found)}
    return [f"{key}={value}" for key, value in values.items()]


def read_following_advice(toy, *settings, needed):
    def read(*more):
        return examples_of(task_for(*toy, "data.holdout=0", *settings, *more))

    if not needed:
        return read()
    with pytest.raises(UserError) as refusal:
        read()
    keys = advised_keys(str(refusal.value))
    assert sorted(key.partition("=")[0] for key in keys) == sorted(needed.split()), refusal.value
    if "data.path" in needed:
        settings = [each for each in settings if not each.startswith("data.train")]
    return read(*keys)


def lines(pattern, header=""):
    return header + "".join(
        pattern.format(text=text, label=label, n=n) + "\n" for n, (text, label) in enumerate(ROWS)
    )


def workbook(path):
    with pandas.ExcelWriter(path) as book:
        for name in ("My tickets", "Copy"):
            pandas.DataFrame(ROWS, columns=["text", "label"]).to_excel(book, sheet_name=name, index=False)


def renamed(method):
    return lambda path: getattr(pandas.DataFrame(ROWS, columns=["Ticket body", "team"]), method)(
        path, index=False
    )


TABLES = {
    "other names": (
        "t.csv",
        lines("{n},{label},{text}", "number,team,Ticket body\n"),
        "task.text task.label",
    ),
    "one other name": ("t.jsonl", lines('{{"body": "{text}", "label": "{label}"}}'), "task.text"),
    "other names in Parquet": ("t.parquet", renamed("to_parquet"), "task.text task.label"),
    "other names in a workbook": ("t.xlsx", renamed("to_excel"), "task.text task.label"),
    "several sheets": ("t.xlsx", workbook, "data.sheet"),
    "no header": ("t.tsv", lines("{text}\t{label}"), "data.columns"),
    "as AG News": ("t.csv", lines('"{label}","Title {n}","{text}"'), "data.columns"),
    "as the SMS Spam Collection": ("SMS", lines("{label}\t{text}"), "data.columns"),
    "as TREC": ("t.label", lines("{label} {text}"), "data.columns"),
    "as the Financial PhraseBank": ("t.txt", lines("{text}@{label}"), "data.columns data.delimiter"),
    "as CLINC150": (
        "t.json",
        json.dumps({"val": ROWS[:1], "train": ROWS, "oos_train": [["x", "oos"]]}),
        "data.path",
    ),
    "lists as rows": ("t.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS), ""),
    "Windows": ("t.csv", lines("{text},{label}", "text,label\n").encode("cp1252"), "data.encoding"),
    "UTF-16": ("t.csv", lines("{text},{label}", "text,label\n").encode("utf-16"), "data.encoding"),
    "UTF-16 without a mark": (
        "t.csv",
        lines("{text},{label}", "text,label\n").encode("utf-16-le"),
        "data.encoding",
    ),
    "Spark": ("t.csv", lines('"{text}",{label},"a \\"b\\", c"', "text,label,note\n"), "data.escape"),
    "an unclosed quote": (
        "t.csv",
        lines('{text},{label},"', "text,label,note\n") + ',,"x" y\n',
        "data.quoted",
    ),
    "Prodigy": (
        "t.jsonl",
        lines('{{"text": "{text}", "label": "{label}", "answer": "accept"}}')
        + '{"text": "x", "label": "y", "answer": "reject"}',
        "",
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table(toy, tmp_path, name):
    file, content, needed = TABLES[name]
    path = tmp_path / "my data" / file
    path.parent.mkdir()
    content(path) if callable(content) else path.write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    found = read_following_advice(toy, "task=classify", f"data.train={path}", needed=needed)
    assert [(each.text, each.label) for each in found if not isinstance(each, Skipped)] == ROWS


@pytest.mark.parametrize(
    ("cell", "settings", "needed", "labels"),
    [
        ('"a,b;c"', "task.kind=multilabel", "task.separator", ["a,b", "c"]),
        ('"[1,2]"', "", "task.kind", ["1", "2"]),
    ],
)
def test_a_cell_of_several_labels(toy, tmp_path, cell, settings, needed, labels):
    (tmp_path / "t.csv").write_text(f"text,label\none,{cell}\n")
    [row] = read_following_advice(
        toy, "task=classify", f"data.train={tmp_path}/t.csv", *settings.split(), needed=needed
    )
    assert row.label == labels


def conll(pattern, header=""):
    sentence = "".join(
        pattern.format(word=word, tag=tag, n=n, bare=tag[2:] or tag) + "\n"
        for n, (word, tag) in enumerate(SENTENCE, 1)
    )
    return header + f"{sentence}\n" * 3


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def hub_parquet(path):
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    table = pyarrow.Table.from_pylist([{"tokens": WORDS, "ner_tags": list(map(names.index, TAGS))}] * 3)
    described = {
        "info": {
            "features": {
                "ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "Sequence"}
            }
        }
    }
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(described)}), path)


PRODIGY = {"text": TEXT, "tokens": [{"text": word} for word in WORDS], "spans": OBJECTS, "answer": "accept"}
KAGGLE = "".join(
    f"{f'Sentence: {s}' * (not n)},{word},NN{n},{tag}\n"
    for s in range(3)
    for n, (word, tag) in enumerate(SENTENCE)
)
TAGGED = {
    "the tag first": ("t.bio", conll("{tag}\t{word}"), ""),
    "numbered": ("t.iob2", conll("{n}\t{word}\t{tag}\t-\t-", "# sent_id = 1\n"), ""),
    "as GermEval": ("t.tsv", conll("{n}\t{word}\t{tag}\tO", "#\tnote\t[2020]\t\n"), "data.columns"),
    "a header": ("t.tsv", conll("{word}\t{tag}", "tokens\ttags\n"), ""),
    "as Few-NERD": ("t.txt", conll("{word}\t{bare}"), "task.bare_tags"),
    "a word on each row": ("t.csv", "Sentence #,Word,POS,Tag\n" + KAGGLE, "task.sentence"),
    "other names": ("t.jsonl", jsonl(*[{"sentence": WORDS, "bio": TAGS}] * 3), "task.text task.tags"),
    "the Hub's Parquet": ("t.parquet", hub_parquet, ""),
    "Prodigy": (
        "t.jsonl",
        jsonl(*[PRODIGY] * 3, *(PRODIGY | {"answer": each} for each in ("reject", "ignore"))),
        "",
    ),
    "spaCy's pairs": ("t.json", json.dumps([[TEXT, {"entities": SPANS}]] * 3), ""),
    "spaCy's documents": (
        "t.jsonl",
        jsonl(*[{"text": TEXT, "ents": OBJECTS, "tokens": [{"id": 0}]}] * 3),
        "",
    ),
    "the NER Annotator": (
        "t.json",
        json.dumps({"classes": ["PER"], "annotations": [[TEXT, {"entities": SPANS}]] * 3}, indent=1),
        "",
    ),
}


@pytest.mark.parametrize("name", TAGGED)
def test_a_file_of_entities(toy, tmp_path, name):
    file, content, needed = TAGGED[name]
    content(tmp_path / file) if callable(content) else (tmp_path / file).write_text(content)
    found = read_following_advice(toy, "task=ner", f"data.train={tmp_path / file}", needed=needed)
    assert [(each.words, tags.chunks(each.tags)) for each in found if not isinstance(each, Skipped)] == [
        (WORDS, tags.chunks(TAGS))
    ] * 3


def test_offsets_that_fit_in_two_ways_get_a_warning_whose_key_reads_the_other(toy, tmp_path, capfd):
    start_logging()
    (tmp_path / "t.jsonl").write_text(jsonl({"text": "😀😀 我在东京和北京", "label": [[7, 9, "LOC"]]}))
    settings = ("task=ner", f"data.train={tmp_path}/t.jsonl")
    read_following_advice(toy, *settings, needed="")
    [document] = read_following_advice(toy, *settings, *advised_keys(capfd.readouterr().err), needed="")
    assert [word for word, tag in zip(document.words, document.tags, strict=True) if tag != "O"] == [
        "东",
        "京",
    ]


@pytest.mark.parametrize("form", ["full", "flat"])
def test_what_label_studio_submitted_without_labels_is_a_negative_example(toy, tmp_path, form):
    span = {"start": 0, "end": 4, "text": "Mira", "labels": ["PER", "AUTHOR"]}
    results = [[{"result": [{"from_name": "label", "value": span}]}], [{"result": []}], []]
    tasks = [{"id": n, "data": {"text": TEXT}, "annotations": own} for n, own in enumerate(results)]
    if form == "flat":
        tasks = [
            {"text": TEXT, "annotation_id": 1, "label": [span]},
            {"text": TEXT, "annotation_id": 2},
            {"text": TEXT},
        ]
    (tmp_path / "t.json").write_text(json.dumps(tasks))
    first, negative, unseen = read_following_advice(
        toy, "task=ner", f"data.train={tmp_path}/t.json", needed=""
    )
    assert (first.tags[0], set(negative.tags), unseen.reason) == ("B-PER", {"O"}, "rows without tags")
    assert "several types" in first.warnings[0]


def sheet(*rows):
    content = io.StringIO()
    csv.writer(content).writerows([("text", "label"), *((text, json.dumps(spans)) for text, spans in rows)])
    return content.getvalue()


def shifted(by):
    return [[start + by, end + by, kind] for start, end, kind in SPANS]


def studio_task(*spans):
    results = [
        {"from_name": "label", "value": {"start": start, "end": end, "labels": [kind]}}
        for start, end, kind in spans
    ]
    return {"data": {"text": TEXT}, "annotations": [{"result": results}]}


NAMES = [("Mira Holt", "PER"), ("Harwick", "LOC")]
MARKED = {
    "line ends and indents in a CSV": (
        "t.csv",
        sheet((f"Dear all,\r\n\r\n\r\n{TEXT}", shifted(15)), (f"    {TEXT}", shifted(4))),
        [NAMES, NAMES],
    ),
    "doccano, which counts CRLF as one": (
        "t.jsonl",
        jsonl(*[{"text": f"Note\r\nToday\r\nHi\r\n{TEXT}", "label": shifted(14)}] * 3),
        [NAMES] * 3,
    ),
    "Label Studio without entities": (
        "t.json",
        json.dumps([studio_task(*SPANS), studio_task()]),
        [NAMES, []],
    ),
    "Label Studio with a span marked twice": (
        "t.json",
        json.dumps([studio_task(*SPANS, [0, 9, "AUTHOR"])]),
        [NAMES],
    ),
    "a number as the first word, after its tag": (
        "t.bio",
        "B-SIZE\t12\nI-SIZE\tinch\n\n" + conll("{tag}\t{word}"),
        [[("12 inch", "SIZE")], *[NAMES] * 3],
    ),
}


@pytest.mark.parametrize("name", MARKED)
def test_entities_stay_on_their_words(toy, tmp_path, name):
    file, content, expected = MARKED[name]
    (tmp_path / file).write_bytes(content.encode())
    documents = read_following_advice(toy, "task=ner", f"data.train={tmp_path / file}", needed="")
    assert [
        [(" ".join(document.words[first:after]), kind) for kind, first, after in tags.chunks(document.tags)]
        for document in documents
    ] == expected
