"""Questions in other shapes than SQuAD's own."""

import json

import pandas
import pytest

from experiments import UserError
from experiments.datasets.examples import Split

from support import examples_of, fitted_to_data, prepared_for, task_for

CONTEXT = 'The kettle\'s maker, "Ann", sold it for 10 pounds.'
FLAT = [
    {
        "id": "a",
        "question": "Who?",
        "context": CONTEXT,
        "answers": {"text": ['"Ann"', "Ann"], "answer_start": [20, 21]},
    },
    {
        "id": "b",
        "question": "How much?",
        "context": CONTEXT,
        "answers": {"text": ["10"], "answer_start": [39]},
    },
    {"id": "c", "question": "When?", "context": CONTEXT, "answers": {"text": [], "answer_start": []}},
]
EXPECTED = [
    ("a", "Who?", CONTEXT, [('"Ann"', 20), ("Ann", 21)]),
    ("b", "How much?", CONTEXT, [("10", 39)]),
    ("c", "When?", CONTEXT, []),
]


def squad(toy, path, *more):
    return task_for(*toy, "task=squad", f"data.train={path}", "data.holdout=0", *more)


def paragraph(context, *answers, ids=None):
    asked = [
        {"id": ids or f"q{number}", "question": "What?", "answers": [{"text": text, "answer_start": start}]}
        for number, (text, start) in enumerate(answers)
    ]
    return {"context": context, "qas": asked}


def test_every_shape_gives_the_same_questions(toy, tmp_path):
    table = pandas.DataFrame(FLAT)
    table.to_json(tmp_path / "lines.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "flat.parquet")
    table.to_csv(tmp_path / "python.csv", index=False)
    table.to_excel(tmp_path / "book.xlsx", index=False)
    pandas.read_parquet(tmp_path / "flat.parquet").to_csv(tmp_path / "numpy.csv", index=False)
    pandas.json_normalize(FLAT).to_csv(tmp_path / "dotted.csv", index=False, sep=";", encoding="utf-8-sig")
    (tmp_path / "wrapped.json").write_text(json.dumps({"version": "1", "data": FLAT}))
    qas = [
        {
            "id": name,
            "question": asked,
            "answers": [{"text": text, "answer_start": start} for text, start in answers],
        }
        for name, asked, _, answers in EXPECTED
    ]
    (tmp_path / "list.json").write_text(json.dumps([{"context": CONTEXT, "qas": qas}]))
    assert "array(" in (tmp_path / "numpy.csv").read_text()
    for path in tmp_path.glob("*.*"):
        assert [tuple(each[:4]) for each in examples_of(squad(toy, path))] == EXPECTED, path


def test_a_plain_answer_is_found_in_its_context(toy, tmp_path):
    (tmp_path / "t.tsv").write_text("Where?\tBathing in Bath.\tBath\n")
    [question] = examples_of(squad(toy, tmp_path / "t.tsv", "data.columns=[question,context,answer]"))
    assert (question.id, question.answers) == ("0", [("Bath", 11)])


def test_an_answer_that_is_not_at_its_offset_is_not_moved_to_its_words(toy, tmp_path):
    paragraphs = [paragraph("sold for 10 pounds", (" 10 pounds", 9), ("sold", 0), ("for", 3))]
    (tmp_path / "t.json").write_text(json.dumps(paragraphs))
    task = squad(toy, tmp_path / "t.json")
    assert [each.answers[0][1] for each in examples_of(task)] == [9, 0, -1]
    train = prepared_for(task)["train"]
    assert (train.examples, sum(train.tally.skipped.values())) == (2, 1)


@pytest.mark.parametrize(
    ("cells", "expected"), [(["", "Oslo"], [[], [("Oslo", 3)]]), (["", ""], [None, None])]
)
def test_a_test_set_with_answers_keeps_its_questions_without_one(toy, tmp_path, cells, expected):
    (tmp_path / "test.csv").write_text(
        "question,context,answer\n" + "".join(f"where,in Oslo,{cell}\n" for cell in cells)
    )
    reader = task_for(*toy, "task=squad").reader
    questions = reader.read(Split("test", (str(tmp_path / "test.csv"),)))
    assert [question.answers for question in questions] == expected


def test_shared_ids_are_named(toy, tmp_path, caplog):
    (tmp_path / "t.json").write_text(json.dumps([paragraph("a lamp", ("a", 0), ("lamp", 2), ids="doc7")]))
    fitted_to_data(squad(toy, tmp_path / "t.json", f"data.eval={tmp_path}/t.json"))
    assert "eval: several questions have the id 'doc7'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([paragraph("a \udbc0 lamp", ("a", 0))], "t.json, question q0: a .u escape is half of a character"),
        ([paragraph("a lamp", ("a", "first"))], "question q0: cannot read the answers"),
        ({"data": [{"paragraphs": 3}]}, "'paragraphs' must be a list of objects"),
        ([{"query": "What?"}], "no column 'question', 'context'"),
        ([3], "must be a JSON object"),
    ],
)
def test_what_cannot_be_read_is_explained(toy, tmp_path, content, message):
    (tmp_path / "t.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        examples_of(squad(toy, tmp_path / "t.json"))
