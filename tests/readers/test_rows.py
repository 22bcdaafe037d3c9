"""One `example(row)` serves files and Python."""

import json

import pytest

from experiments import UserError
from experiments.inference import python_inputs

from support import examples_of, task_for


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def to_predict(task):
    return list(task.dataset.examples(task.dataset.for_prediction()["test"]))


@pytest.mark.parametrize(
    ("settings", "row", "texts"),
    [
        ("imdb", {"review": "Long.<br /><br/>Dull. "}, ["Long.  Dull.", ""]),
        ("classify task.text=[title,body]", {"title": " Help", "body": "It broke"}, ["Help\nIt broke", ""]),
        ("classify task.text=a task.text_pair=b", {"a": "one\r\ntwo ", "b": " three"}, ["one\ntwo", "three"]),
        ("glue task.name=qnli", {"Question": "Who?", "sentence": "Ann."}, ["Who?", "Ann."]),
        ("ner", {"text": " Ann\r\nleft"}, [" Ann\r\nleft"]),
        ("squad", {"question": " Who? ", "context": " Ann\r\n"}, ["Who?", " Ann\r\n"]),
        ("nq", {"question_text": "Who?", "page": " <p>Ann</p>"}, ["Who?", " <p>Ann</p>"]),
        ("translate", {"en": "a lamp"}, ["a lamp"]),
    ],
)
def test_a_row_has_the_same_texts_from_a_file_and_from_python(tmp_path, settings, row, texts):
    task = task_for(*f"task={settings}".split(), f"data.test={saved(tmp_path / 'rows.jsonl', [row])}")
    examples = [*to_predict(task), *python_inputs.examples(task.reader, [row])]
    assert [list(task.reader.describe(example).texts) for example in examples] == [texts] * 2


def test_a_mistyped_column_is_not_replaced_by_one_called_text(tmp_path):
    path = saved(tmp_path / "rows.jsonl", [{"text": "a title", "body": "the message"}])
    with pytest.raises(UserError, match="no column 'bdy'"):
        to_predict(task_for("task=classify", "task.text=bdy", f"data.test={path}"))


def test_a_rejected_row_shifts_no_number(tmp_path):
    rows = [{"text": answer, "label": "a", "answer": answer} for answer in ("reject", "accept")]
    path = saved(tmp_path / "rows.jsonl", rows)
    task = task_for("task=classify", f"data.train={path}", f"data.test={path}", "data.holdout=0")
    assert examples_of(task)[1].id == to_predict(task)[1].id == "1"


def test_each_part_of_a_suggested_row_loses_its_escape(tmp_path):
    (tmp_path / "rows.csv").write_text("title,body,label,model_guess\n'=one,'@two,a,b\n")
    task = task_for(
        "task=classify", "task.text=[title,body]", f"data.train={tmp_path}/rows.csv", "data.holdout=0"
    )
    assert [example.text for example in examples_of(task)] == ["=one\n@two"]
