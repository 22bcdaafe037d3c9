"""A file is read at once, or after one message. Every key that a message offers is run, and the rows checked.

In the tables of cases, a bare key is one that the message must offer with its value. A key with a value is
one that the message must only name, with a placeholder, and that the user fills in from the columns shown.
"""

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

PLACEHOLDER = r"=\S*\b(COLUMN|NAME|FILE|MARK|CODE|TAG)\b"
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


def keys_in(message):
    """As a shell would take them."""
    found = re.findall(r"(?<![\w.])((?:data|task)\.\w+)=('[^']*'|[^\s']\S*)", message)
    return [f"{key}={shlex.split(value.rstrip('.,'))[0]}" for key, value in found]


def advised_keys(message):
    """Those that are ready to paste. Of alternatives, the first."""
    clauses = [line for line in message.splitlines() if not re.search(PLACEHOLDER, line)]
    values = dict(key.split("=", 1) for key in reversed(keys_in("\n".join(clauses))))
    return [f"{key}={value}" for key, value in values.items()]


def task_following_advice(toy, *settings, needed):
    def read(*more):
        model = [] if "task=translate" in settings else toy
        task = task_for(*model, "data.holdout=0", *settings, *more)
        examples_of(task)
        return task

    if not needed:
        return read()
    with pytest.raises(UserError) as refusal:
        read()
    message, filled = str(refusal.value), [key for key in shlex.split(needed) if "=" in key]
    # The first line may repeat a key that was typed.
    offered = [key for key in advised_keys(message) if key not in settings]
    assert sorted(key.partition("=")[0] for key in offered) == sorted(
        set(shlex.split(needed)) - set(filled)
    ), message
    assert {key.partition("=")[0] for key in filled} <= {key.partition("=")[0] for key in keys_in(message)}, (
        message
    )
    if needed == "data.path":
        settings = [each for each in settings if not each.startswith("data.train")]
    return read(*offered, *filled)


def read_following_advice(toy, *settings, needed):
    return examples_of(task_following_advice(toy, *settings, needed=needed))


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    return folder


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
    "as AG News": ("t.csv", lines('"{label}","Title {n}","{text}"'), "data.columns=[label,title,text]"),
    "two columns that may be the label": (
        "t.csv",
        lines("{n},k{n},{text},{label}", "id,keyword,text,target\n"),
        "task.label=target",
    ),
    "nested": (
        "t.jsonl",
        lines('{{"id": {n}, "ticket": {{"body": "{text}"}}, "meta": {{"team": "{label}"}}}}'),
        "task.text task.label",
    ),
    "a chat": (
        "t.jsonl",
        lines('{{"messages": [{{"role": "user", "content": "{text}"}}, {{"content": "{label}"}}]}}'),
        "task.text=messages.0.content task.label=messages.-1.content",
    ),
    "rows in a list within each record": (
        "t.json",
        json.dumps({"v": 1, "teams": [{"label": label, "asked": [{"text": text}]} for text, label in ROWS]}),
        "data.rows=teams.asked",
    ),
    "rows by their ids": (
        "t.json",
        json.dumps(
            {f"t{n}": {"text": text, "label": label} for n, (text, label) in enumerate(ROWS)}, indent=1
        ),
        "data.rows=*",
    ),
    "texts by their class": (
        "t.json",
        json.dumps({name: [text for text, label in ROWS if label == name] for name in ("repair", "billing")}),
        "data.rows=* task.text=value task.label=key",
    ),
    "lists that match item for item": (
        "t.jsonl",
        "".join(
            json.dumps({"id": n, "text": [row[0] for row in rows], "label": [row[1] for row in rows]}) + "\n"
            for n, rows in enumerate([ROWS[:4], ROWS[4:]])
        ),
        "data.rows=text+label",
    ),
    "the Hub's object of lists": (
        "t.parquet",
        pandas.DataFrame(
            {"turns": [pandas.DataFrame(ROWS, columns=["said", "act"]).to_dict("list")]}
        ).to_parquet,
        "data.rows=turns.said+act task.text=said task.label=act",
    ),
    "pandas' JSON": (
        "t.json",
        pandas.DataFrame(ROWS, columns=["text", "label"]).to_json(),
        "data.rows=text+label",
    ),
    "every cell in quotes": (
        "t.tsv",
        lines('"{text}"\t"{label}"', '"body"\t"team"\n'),
        "task.text task.label",
    ),
    "rows within Parquet's": (
        "t.parquet",
        pandas.DataFrame({"turns": [[{"text": text, "label": label} for text, label in ROWS]]}).to_parquet,
        "data.rows=turns",
    ),
    "an object in a cell": ("t.tsv", lines('{text}\t{{"team": "{label}"}}', "text\tmeta\n"), "task.label"),
    "longer lists as rows": ("t.jsonl", lines('[{n}, "{label}", "{text}"]'), "data.columns=[id,label,text]"),
    "a mark, and commas in the texts": (
        "t.txt",
        lines("{text}@{label}") + "".join(f"One, two{', three' * n}@\n" for n in (0, 1) * 5),
        "data.columns=[text,label] data.delimiter=@",
    ),
    "as the SMS Spam Collection": ("SMS", lines("{label}\t{text}"), "data.columns"),
    "as TREC": ("t.label", lines("{label} {text}"), "data.columns=[label,text]"),
    "as the Financial PhraseBank": (
        "t.txt",
        lines("{text}@{label}"),
        "data.columns=[text,label] data.delimiter=@",
    ),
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


def each_saving(path, content):
    """Writes the file, and a text then again as Windows saves it."""
    path.parent.mkdir(exist_ok=True)
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    yield path
    if isinstance(content, str):
        (path := path.with_name(f"windows {path.name}")).write_text(content, "utf-8-sig", newline="\r\n")
        yield path


@pytest.mark.parametrize("name", TABLES)
def test_a_table(toy, tmp_path, name):
    file, content, needed = TABLES[name]
    for path in each_saving(tmp_path / "my data" / file, content):
        found = read_following_advice(toy, "task=classify", f"data.train={path}", needed=needed)
        assert [(each.text, each.label) for each in found if not isinstance(each, Skipped)] == ROWS


@pytest.mark.parametrize("more", ["", "In May, at noon, it broke@repair\n" * 7])
def test_columns_that_another_mark_parts_get_its_key(toy, tmp_path, more):
    saved(tmp_path, {"t.txt": lines("{text}@{label}") + more + "Then, too@repair\n" * 8 * bool(more)})
    settings = ("task=classify", f"data.train={tmp_path}/t.txt", "data.columns=[text,label]")
    found = read_following_advice(toy, *settings, needed="data.delimiter=@")
    assert [(each.text, each.label) for each in found[:6]] == ROWS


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
    "as GermEval": (
        "t.tsv",
        conll("{n}\t{word}\t{tag}\tO", "#\tnote\t[2020]\t\n"),
        "data.columns=[n,tokens,tags,inner]",
    ),
    "a header": ("t.tsv", conll("{word}\t{tag}", "tokens\ttags\n"), ""),
    "as Few-NERD": ("t.txt", conll("{word}\t{bare}"), "task.bare_tags"),
    "a word on each row": ("t.csv", "Sentence #,Word,POS,Tag\n" + KAGGLE, "'task.sentence=Sentence #'"),
    "other names": (
        "t.jsonl",
        jsonl(*[{"sentence": WORDS, "bio": TAGS}] * 3),
        "task.text=sentence task.tags=bio",
    ),
    "nested": ("t.jsonl", jsonl(*[{"row": {"w": WORDS, "t": TAGS}}] * 3), "task.text=row.w task.tags=row.t"),
    "spans by type": (
        "t.jsonl",
        jsonl(*[{"text": TEXT, "label": {"PER": [[0, 9]], "LOC": [[19, 26]]}}] * 3),
        "",
    ),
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
@pytest.mark.heavy
def test_a_file_of_entities(toy, tmp_path, name):
    file, content, needed = TAGGED[name]
    for path in each_saving(tmp_path / file, content):
        found = read_following_advice(toy, "task=ner", f"data.train={path}", needed=needed)
        usable = [(each.words, tags.chunks(each.tags)) for each in found if not isinstance(each, Skipped)]
        assert usable == [(WORDS, tags.chunks(TAGS))] * 3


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
    "CLUENER, whose ends are inclusive": (
        "t.json",
        jsonl(
            {
                "text": "林禾到了白石镇和京",
                "label": {"name": {"林禾": [[0, 1]]}, "address": {"白石镇": [[4, 6]], "京": [[8, 8]]}},
            },
            {"text": "没有", "label": {}},
        ),
        [[("林 禾", "name"), ("白 石 镇", "address"), ("京", "address")], []],
    ),
    "CMeEE, whose ends are too": (
        "t.json",
        json.dumps(
            [
                {
                    "text": "他有头痛病",
                    "entities": [{"start_idx": 2, "end_idx": 3, "type": "sym", "entity": "头痛"}],
                }
            ]
        ),
        [[("头 痛", "sym")]],
    ),
    "Label Studio's CoNLL, with spaces in a type": (
        "t.conll",
        "-DOCSTART- -X- O\nin -X- _ O\nLittle -X- _ B-Home town\nOld -X- _ I-Home town\n"
        "Harwick -X- _ I-Home town\n",
        [[("Little Old Harwick", "Home town")]],
    ),
    "two columns, with spaces in a type": (
        "t.txt",
        "in O\nHarwick B-Town of birth\n",
        [[("Harwick", "Town of birth")]],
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


def test_columns_are_shown_with_values_from_all_over_the_file(toy, tmp_path):
    rows = (f"{n},{'fire' * (n > 11_000)},the kettle number {n},{int(n > 11_500)}\n" for n in range(12_000))
    saved(tmp_path, {"t.csv": "id,keyword,text,target\n" + "".join(rows)})
    with pytest.raises(UserError) as refusal:
        read_following_advice(toy, "task=classify", f"data.train={tmp_path}/t.csv", needed="")
    assert "in 10,000 of its 12,000 rows" in str(refusal.value) and not advised_keys(str(refusal.value))
    assert re.search(r"'target' +0 or 1 +2 distinct +'0', '1'\n", str(refusal.value))
    assert re.search(r"'keyword' +text +1 distinct, 9,\d+ empty +'fire'\n", str(refusal.value))


def test_of_several_columns_of_flags_none_is_advised(toy, tmp_path):
    rows = (f"{n},{text},{n % 2},{n // 3}\n" for n, (text, _) in enumerate(ROWS))
    saved(tmp_path, {"t.csv": "id,comment,odd,late\n" + "".join(rows)})
    needed = "task.text=comment task.kind=multilabel task.label=[odd,late]"
    found = read_following_advice(toy, "task=classify", f"data.train={tmp_path}/t.csv", needed=needed)
    assert [each.label for each in found] == [[], ["odd"], [], ["odd", "late"], ["late"], ["odd", "late"]]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        *((header, "0 1 2 3 4 5") for header in ("id", "row", "")),
        ("split", "train train train train test test"),
        ("stars", "1 5 3 5 1 3"),
        ("tags", "a|b a a|b a b b"),
    ],
)
def test_a_column_that_may_hold_no_classes_is_not_offered(toy, tmp_path, header, cells):
    rows = (f"{cell},{text}\n" for cell, (text, _) in zip(cells.split(), ROWS, strict=True))
    saved(tmp_path, {"t.csv": f"{header},text\n" + "".join(rows)})
    with pytest.raises(UserError, match=r"task\.label=COLUMN"):
        read_following_advice(toy, "task=classify", f"data.train={tmp_path}/t.csv", needed="")


@pytest.mark.parametrize(
    ("name", "first", "content", "needed"),
    [
        ("t.csv", "en,fr\n", "{0},{1}\n", "task.target_lang=fr"),
        ("t.csv", "English,German\n", "{0},{1}\n", "data.fields={source:English,target:German}"),
        ("t.tsv", "n\tEnglish\tGerman\n", "1\t{0}\t{1}\n", "data.fields={source:English,target:German}"),
        ("t.tsv", "Our phrases\t\n\t\nsource\ttarget\n", "{0}\t{1}\n", ""),
        ("t.tsv", '"de"\t"en"\n', '"{1}"\t"{0}"\n', ""),
        ("t.tsv", "en\tde\tnote\n", '{0}\t{1}\t"two\nlines"\n', "data.quoted"),
        ("t.txt", "", "{0}\t{1}\tcredit\n", "data.columns=[source,target,credit]"),
        ("t.jsonl", "", '{{"translation": {{"en": "{0}", "de": "{1}"}}}}\n', ""),
        ("t.jsonl", "", '{{"translation": {{"en": "{0}", "ro": "{1}"}}}}\n', "task.target_lang=ro"),
    ],
)
@pytest.mark.heavy
def test_pairs_of_sentences(toy, tmp_path, name, first, content, needed):
    pairs = [("A lamp.", "Eine Lampe."), ("A dog.", "Ein Hund.")]
    for path in each_saving(tmp_path / name, first + "".join(content.format(*pair) for pair in pairs)):
        found = read_following_advice(toy, "task=translate", f"data.train={path}", needed=needed)
        assert [pair[:2] for pair in found] == pairs


@pytest.mark.parametrize("task", ["squad", "nq"])
@pytest.mark.parametrize(
    ("row", "fields"),
    [
        ({"query": "Who?", "doc": {"text": TEXT}, "answer": "Mira"}, "question:query,context:doc.text"),
        ({"question": "Who?", "context": TEXT, "gold": "Mira"}, "answers:gold"),
    ],
)
def test_questions_under_other_names(toy, tmp_path, task, row, fields):
    saved(tmp_path, {"t.jsonl": jsonl(row)})
    settings = (f"task={task}", f"data.train={tmp_path}/t.jsonl")
    [found] = read_following_advice(toy, *settings, needed=f"data.fields={{{fields}}}")
    assert getattr(found, "question", found)[1:4] == ("Who?", TEXT, [("Mira", 0)])


def test_files_that_are_named_after_their_columns_get_a_whole_command(toy, tmp_path):
    parts = {"train": ROWS, "val": ROWS[:2], "test": ROWS[3:]}
    files = {
        f"{split}_{name}.txt": "".join(f"{row[at]}\n" for row in rows)
        for split, rows in parts.items()
        for at, name in enumerate(["text", "labels"])
    }
    folder = saved(tmp_path / "it's, here", files | {"mapping.txt": "0\trepair\n"})
    with pytest.raises(UserError) as refusal:
        read_following_advice(toy, "task=classify", f"data.path={folder}", needed="")
    offered = shlex.split(str(refusal.value).rpartition(" Add ")[2])
    task = task_for(*toy, "task=classify", f"data.path={folder}", *offered)
    for name, rows in zip(["train", "eval", "test"], parts.values(), strict=True):
        assert [(each.text, each.label) for each in examples_of(task, name)] == rows


@pytest.mark.parametrize("folders", [["train", "dev"], ["."]])
def test_folders_of_intents_and_slots_are_shown(toy, tmp_path, folders):
    files = {"seq.in": " ".join(WORDS), "seq.out": " ".join(TAGS), "label": "travel"}
    saved(
        tmp_path, {f"{folder}/{name}": f"{line}\n" * 2 for folder in folders for name, line in files.items()}
    )

    def read(task, **files):
        named = ",".join(f"{column}:{tmp_path}/{folders[0]}/{name}" for column, name in files.items())
        with pytest.raises(
            UserError, match=rf"(?s)seq.out' +text.*data.train='{{{':FILE,'.join(files)}:FILE}}'"
        ):
            read_following_advice(toy, f"task={task}", f"data.path={tmp_path}", needed="")
        return read_following_advice(toy, f"task={task}", f"data.train={{{named}}}", needed="")

    assert [each.label for each in read("classify", text="seq.in", label="label")] == ["travel"] * 2
    assert [(each.words, each.tags) for each in read("ner", tokens="seq.in", tags="seq.out")] == [
        (WORDS, TAGS)
    ] * 2


def test_a_span_that_ends_where_it_starts_gets_the_key_for_inclusive_ends(toy, tmp_path):
    saved(tmp_path, {"t.jsonl": jsonl({"text": "林禾到了京", "label": [[0, 1, "PER"], [4, 4, "LOC"]]})})
    [found] = read_following_advice(toy, "task=ner", f"data.train={tmp_path}/t.jsonl", needed="data.offsets")
    assert found.tags == ["B-PER", "I-PER", "O", "O", "B-LOC"]


def test_labels_before_the_lines_to_predict_on_get_a_warning_whose_key_parts_them(toy, tmp_path, caplog):
    saved(tmp_path, {"t.txt": lines("{label} {text}")})

    def texts(*more):
        task = task_for(
            *toy, "task=classify", f"data.test={tmp_path}/t.txt", "data.columns=[label,text]", *more
        )
        return [each.text for each in task.dataset.examples(task.dataset.for_prediction()["test"])]

    texts()
    assert texts(*advised_keys(caplog.text)) == [text for text, _ in ROWS]
