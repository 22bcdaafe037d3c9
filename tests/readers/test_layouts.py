"""Parallel files, nested fields, and where a table's header is."""

import csv
import json
import re
import shlex
import shutil

import openpyxl
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.core import column_maps
from experiments.datasets.dataset import Dataset
from experiments.datasets.reader import Reader
from experiments.inference import python_inputs
from experiments.modes import data_summary, setup
from experiments.modes.identification import RunRequest
from experiments.tasks.qa.questions import AMBIGUOUS

from support import examples_of, jsonl, prepared_for, task_for

ROWS = [("my lamp\u2028is dark", "repair"), ('"cheap", they said', "price"), ("café\rnoir", "price")]
BOTH = "data.train={text:a.txt,label:b.txt}"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, column in zip(("a.txt", "b.txt"), zip(*ROWS, strict=True), strict=True):
        (tmp_path / name).write_bytes("\n".join([*column, ""]).encode())


def rows_of(*overrides):
    found = examples_of(task_for("task=classify", "data.holdout=0", *overrides))
    return [(each.text.replace("\n", "\r"), each.label) for each in found]


def to_predict(*overrides):
    task = task_for(*overrides)
    return list(task.dataset.examples(task.dataset.for_prediction()["test"]))


@settings(derandomize=True, database=None, max_examples=100)
@given(st.dictionaries(*[st.text("a/ ,:{}'\"\\", min_size=1, max_size=5)] * 2, min_size=1, max_size=3))
def test_any_names_and_paths_survive_their_spelling(values):
    assert column_maps.parse(column_maps.spell(values)) == values


@pytest.mark.parametrize(
    ("name", "content", "more"),
    [
        ("b.txt", "repair\nprice\nprice", []),
        ("b.txt", "\ufeffrepair\r\nprice \r\nprice\r\n\r\n", []),
        ("b.csv", 'id;Label\r\n1;repair\r\n2;"price"\r\n3;price\r\n', []),
        ("b.csv", 'repair\n"price"\nprice\n', ["data.columns=[text,label]"]),
        ("b.jsonl", '{"label": "repair"}\n{"label": "price"}\n{"label": "price"}', []),
    ],
)
def test_parallel_files_are_joined_line_by_line(tmp_path, name, content, more):
    (tmp_path / name).write_bytes(content.encode())
    assert rows_of(f"data.train={{text:a.txt, label:{name}}}", *more) == ROWS
    assert rows_of(f"data.train=[{{label:{name},text:a.txt}},{{text:a.txt,label:{name}}}]", *more) == ROWS * 2


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{text:a.txt,label:short}", r"a.txt has 3 lines and .*short has 2\."),
        ("{label:short,text:a.txt}", r"short has 2 lines and .*a.txt has 3\."),
        ("{text:a.txt,label:mac}", r"mac has 1\. .*old Mac line ends"),
        ("{text:a.txt,label:gone}", r"data.train: there is no file .*gone"),
        ("{text:a.txt,team:b.txt}", r"(?s)no column 'label'.*'team' +text +2 distinct"),
        ("label:b.txt", "written in quotes"),
        ("{a.txt,b.txt}", "COLUMN:FILE"),
    ],
)
def test_parallel_files_that_do_not_fit_are_explained(tmp_path, value, message):
    (tmp_path / "short").write_text("a\nb\n")
    (tmp_path / "mac").write_bytes(b"a\rb\rc\r")
    with pytest.raises(UserError, match=message):
        rows_of(f"data.train={value}")


def test_parallel_files_count_by_their_content_and_their_columns(toy, tmp_path):
    def known_by(*overrides):
        task = task_for(*toy, "task=classify", "data.holdout=0", *overrides)
        train = task.dataset.for_training()["train"]
        return RunRequest(task).spellings[0].digest, task.dataset.cache_key(train)

    first = known_by(BOTH)
    shutil.copy("b.txt", "copy.txt")
    assert known_by("data.train={label:copy.txt,text:a.txt}") == first
    others = [known_by("data.train={text:b.txt,label:a.txt}"), known_by(BOTH, "data.fields={id:label}")]
    (tmp_path / "b.txt").write_text("price\nrepair\nprice\n")
    for other in [*others, known_by(BOTH)]:
        assert other[0] != first[0] and other[1] != first[1]


@pytest.mark.slow
@pytest.mark.heavy
def test_a_run_keeps_its_parallel_files(toy, tmp_path, monkeypatch):
    settings = [
        "task=classify",
        BOTH,
        "data.eval={text:a.txt,label:b.txt}",
        "trainer.steps=1",
        "output_dir=out",
    ]
    run = experiments.run(*toy, *settings).run
    with pytest.raises(UserError, match=r"b\.txt"):
        experiments.run("mode=predict", f"run={run}", "data.test={text:a.txt}", "output=b.txt")
    experiments.run("mode=predict", f"run={run}", "data.test={text:a.txt}", "output=answers.jsonl")
    assert len(jsonl("answers.jsonl")) == 3
    monkeypatch.chdir(run)
    assert [each.label for each in examples_of(task_for(f"like={run}"))] == [label for _, label in ROWS]
    assert composition.compose([f"like={run}", "data.train=[/x.csv]"]).data.train == ("/x.csv",)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv", "xlsx", "flattened"])
def test_a_nested_field_is_read_from_any_table(form):
    records = [
        {"Post": {"body": f"text {n}", "by": [{"id": n // 2}]}, "tags": [{"name": tag} for tag in tags]}
        for n, tags in enumerate(["ab", "", "b", "a"])
    ]
    frame = pandas.json_normalize(records) if form == "flattened" else pandas.DataFrame(records)
    save = {
        "jsonl": lambda path, index: frame.to_json(path, orient="records", lines=True),
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
    }
    path = f"t.{form}".replace("flattened", "csv")
    save.get(form, frame.to_csv)(path, index=False)
    keys = ["task.kind=multilabel", "task.text=post.body", "task.label=tags.name", f"data.train={path}"]
    assert rows_of(*keys) == [("text 0", ["a", "b"]), ("text 1", []), ("text 2", ["b"]), ("text 3", ["a"])]
    task = task_for("task=classify", *keys, "data.group=post.by.0.id", "data.holdout=0.5")
    assert {each.text for each in examples_of(task)} in ({"text 0", "text 1"}, {"text 2", "text 3"})
    assert python_inputs.examples(task.reader, records)[2].text == "text 2"
    with pytest.raises(UserError, match=r"(?s)no column 'post.bdy'.*'Post.body'"):
        rows_of(*keys, "task.text=post.bdy")


def test_lists_of_unequal_length_are_not_joined(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"text": ["a", "b", "c"], "label": ["x", "y"]}))
    with pytest.raises(UserError, match="'text' has 3 and 'label' has 2"):
        rows_of("data.train=t.json", "data.rows=text+label")


def test_a_column_of_that_very_name_wins_over_a_nested_field(tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps({"a": {"b": "nested"}, "a.b": "flat", "label": "x"}))
    assert rows_of("data.train=t.jsonl", "task.text=a.b") == [("flat", "x")]


def test_a_reader_of_ones_own_gets_both(tmp_path):
    class Reviews(Reader):
        columns, gold_columns = ("title", "review.body"), ("stars",)

    (tmp_path / "reviews").write_text('{"body": "one"}\n{"body": "two"}\n{"body": "three"}\n')
    keys = [
        "data.train={head:a.txt,review:reviews,stars:b.txt}",
        "data.fields={title:head}",
        "data.holdout=0",
    ]
    dataset = Dataset(Reviews(composition.compose(keys)))
    first = next(dataset.examples(dataset.for_training()["train"]))
    assert first.cells == {"title": ROWS[0][0], "review.body": "one", "stars": "repair", "id": "0"}
    with pytest.raises(UserError, match=r"names 'titel', but this task reads only 'title'"):
        Reviews(composition.compose(["data.fields={titel:head}"])).wanted_columns(
            dataset.for_training()["train"]
        )


BODY = [["1", "email", "one"], ["2", "text", "two"], ["3", "phone", "three"]]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ([["id", "channel", "body"], *BODY], None),
        ([["", "channel", "body"], *BODY[1:]], None),
        (BODY, None),
        ([line for row in BODY for line in (row, [])], None),
        ([["n", "body"], ["1", "a|text|b"], ["2", "x\n\ntext\ny"], ["3", "c"]], None),
        ([["body"], ["one"], ["text"], ["two"]], None),
        ([["Tickets", "", ""], ["n", "channel", "text"], *BODY], ["one", "two", "three"]),
        ([["From", "May", "June"], [], ["n", "channel", "text"], *BODY], ["one", "two", "three"]),
        ([["From", "May", "June"], ["id", "channel", "text"], *BODY], ["one", "two", "three"]),
        ([["Tickets"], ["text"], ["one"]], ["one"]),
    ],
)
def test_a_row_is_not_taken_for_the_header_and_a_title_is_passed_over(tmp_path, ending, rows, texts):
    book = openpyxl.Workbook()
    list(map(book.active.append, rows))
    book.save("t.xlsx")
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    if texts:
        assert [each.text for each in to_predict("task=classify", f"data.test=t.{ending}")] == texts
    else:
        with pytest.raises(UserError, match="no column 'text'"):
            to_predict("task=classify", f"data.test=t.{ending}")


CONTEXT = "It is shut on Monday. It opens on Monday."


@pytest.mark.parametrize("is_from_hub", [False, True])
def test_mrqa_answers_are_at_their_spans(tmp_path, is_from_hub):
    asked = {"qid": "q7", "question": "When?", "answers": ["Mon", "monday"]}
    if is_from_hub:
        detected = {"text": ["monday"], "char_spans": [{"start": [34], "end": [39]}]}
        pandas.DataFrame([asked | {"context": CONTEXT, "detected_answers": detected}]).to_parquet(
            path := "t.parquet"
        )
    else:
        asked["detected_answers"] = [{"text": "monday", "char_spans": [[34, 39]]}]
        records = [{"header": {"split": "train"}}, {"context": CONTEXT, "qas": [asked]}]
        (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    [question] = examples_of(task_for("task=squad", f"data.train={path}", "data.holdout=0"))
    assert (question.id, question.answers[0], question.warnings) == ("q7", ("Monday", 34), ())
    assert "Mon" in dict(question.answers)  # which scoring accepts too


@pytest.mark.parametrize("task", ["squad", "nq"])
def test_an_answer_without_an_offset_that_occurs_twice_is_counted(toy, tmp_path, task):
    rows = [f"When?,{CONTEXT},{answer}" for answer in ("Monday,", "shut,", "Monday,34")]
    (tmp_path / "t.csv").write_text("\n".join(["question,context,answer,answer_start", *rows]))
    train = prepared_for(task_for(*toy, f"task={task}", "data.train=t.csv", "data.holdout=0"))["train"]
    assert train.tally.warnings[AMBIGUOUS] == 1


def write_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))


PARTS = ["train", "Dev", "train", "test", "spare", "train"]


@pytest.mark.parametrize(
    ("name", "file"),
    [("classify", "t.xlsx"), ("ner", "t.csv"), ("squad", "t.jsonl"), ("nq", "t.csv"), ("translate", "t.tsv")],
)
def test_a_column_gives_each_row_its_split(name, file):
    texts = [f"row {n}" for n in range(len(PARTS))]
    frame = pandas.DataFrame(
        dict.fromkeys(["text", "question", "context", "answer", "source", "target"], texts)
    )
    frame = frame.assign(label="x", tags="O B-X", part=PARTS)
    if file == "t.jsonl":
        frame.to_json(file, orient="records", lines=True)
    elif file == "t.xlsx":
        frame.to_excel(file, index=False)
    else:
        frame.to_csv(file, sep="\t" if file == "t.tsv" else ",", index=False)
    dataset = task_for(f"task={name}", f"data.path={file}", "data.split_column=part").dataset
    splits = dataset.for_training()
    read = {split: [facts.texts[0] for facts in dataset.facts(splits[split])] for split in splits}
    assert read == {"train": ["row 0", "row 2", "row 5"], "eval": ["row 1"], "test": ["row 3"]}


def test_the_summary_offers_to_follow_a_column_of_splits(toy, tmp_path):
    def summary(*keys):
        task = task_for(*toy, "task=classify", "data.train=t.jsonl", *keys)
        splits = task.dataset.for_training()
        return data_summary.describe(task, (made := setup.prepare_training(task, splits))[0], splits, made[1])

    rows = [{"part": part, "text": f"row {n}", "label": "xyz"[n % 3 == 0]} for n, part in enumerate(PARTS)]
    write_lines(tmp_path / "t.jsonl", rows)
    followed = summary(*shlex.split(re.search("To follow them, add (.*)", summary())[1]))
    assert "3 rows of t.jsonl, under 'train'" in followed and "To follow" not in followed
    with pytest.raises(UserError, match="'label' names no split"):
        summary("data.train=null", "data.path=t.jsonl", "data.split_column=label")
    write_lines(tmp_path / "t.jsonl", [row | {"part": "train"} for row in rows])
    assert "To follow" not in summary()


def test_a_list_of_words_is_one_text(tmp_path):
    write_lines(tmp_path / "t.jsonl", [record := {"title": "Hi", "words": ["a", "lamp"], "label": "x"}])
    with pytest.raises(UserError, match=r"name it as COLUMN\.\*"):
        rows_of("data.train=t.jsonl", "task.text=words")
    for key, text in {"words.*": "a lamp", "[title,words]": "Hi\na lamp"}.items():
        task = task_for("task=classify", "data.holdout=0", "data.train=t.jsonl", f"task.text={key}")
        assert examples_of(task)[0].text == python_inputs.examples(task.reader, [record])[0].text == text


def test_a_missing_column_is_told_before_a_fault_in_a_row(tmp_path):
    answer = {"span_text": "Monday", "span_start": 34}
    story = {"story": CONTEXT, "questions": [{"input_text": "When?"}], "answers": [answer]}
    (tmp_path / "t.json").write_text(json.dumps({"version": "1.0", "data": [story]}))
    keys = ["task=squad", "data.train=t.json", "data.holdout=0"]
    with pytest.raises(UserError, match=r"(?s)no column 'question'.*'answers.0.span_text'"):
        examples_of(task_for(*keys))
    fields = (
        "question:questions.input_text,context:story,answer:answers.span_text,answer_start:answers.span_start"
    )
    [question] = examples_of(task_for(*keys, "data.rows=questions+answers", f"data.fields={{{fields}}}"))
    assert (question.text, question.answers) == ("When?", [("Monday", 34)])


@pytest.mark.parametrize("keys", [[], ["task.text=tokens"], ["data.offsets=inclusive"]])
def test_spans_beside_words_count_words(tmp_path, keys):
    less = "data.offsets=inclusive" in keys
    spans = [{"type": "P", "start": 0, "end": 2 - less}, {"type": "L", "start": 3, "end": 4 - less}]
    rows = [
        {"tokens": ["Zoë", "Moss", "left", "Oslo"], "entities": spans},
        {"tokens": ["No"], "entities": []},
    ]
    write_lines(tmp_path / "t.jsonl", rows)
    command = ["task=ner", "data.train=t.jsonl", "data.holdout=0"]
    read = [(each.text, each.tags) for each in examples_of(task_for(*command, *keys))]
    assert read == [("Zoë Moss left Oslo", ["B-P", "I-P", "O", "B-L"]), ("No", ["O"])]
    if less:
        with pytest.raises(UserError, match=r"last word, add data.offsets=inclusive"):
            examples_of(task_for(*command))


@pytest.mark.parametrize(
    ("words", "read"), [("en:Oslo en:: de:http://x", "Oslo : http://x"), ("re:Oslo is http://x",) * 2]
)
def test_a_language_code_before_every_word_is_dropped(tmp_path, words, read):
    (tmp_path / "train").write_text("".join(f"{word}\tB-L\n" for word in words.split()))
    assert examples_of(task_for("task=ner", "data.train=train", "data.holdout=0"))[0].text == read


def test_a_label_is_not_parted_at_a_space_behind_another_mark(tmp_path):
    keys = ["data.train=t.txt", "data.columns=[label,text]"]
    (tmp_path / "t.txt").write_text("repair@My lamp\n\nprice@Too dear\n")
    with pytest.raises(UserError, match=r"holds '@'.*data.delimiter=MARK"):
        rows_of(*keys)
    assert rows_of(*keys, "data.delimiter=@") == [("My lamp", "repair"), ("Too dear", "price")]
    assert rows_of(*keys, "data.delimiter=space")[0] == ("lamp", "repair@My")


def test_groups_that_a_text_joins_are_explained(tmp_path):
    rows = [{"user": user, "text": text, "label": "x"} for user in "ab" for text in (user, "Thanks")]
    write_lines(tmp_path / "t.jsonl", rows)
    keys = ["data.train=t.jsonl", "data.group=user", "data.holdout=0.5"]
    with pytest.raises(UserError, match=r"share a text.*data.by_row=true"):
        rows_of(*keys)
    assert len(rows_of(*keys, "data.by_row=true")) == 2
