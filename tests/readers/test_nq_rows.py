"""A row of Natural Questions is a question about a page, and is known by both."""

import gzip
import json
from collections import Counter

import pyarrow
import pytest
from pyarrow import parquet

from experiments.tasks.nq import pages

from support import task_for

QUESTIONS = ["how long is the warranty", "who made it", "what does it weigh", "how is it cleaned"]


def text_of(manual):
    return f"The heater {manual} has a warranty of three years ."


def table_row(manual, question):
    return {"question": question, "context": text_of(manual), "answers": "three years"}


def official_row(manual, question, with_address=True):
    paragraph = {"start_token": 0, "end_token": 12}
    return {
        "example_id": manual,
        "question_text": question,
        "document_text": f"<P> {text_of(manual)} </P>",
        "long_answer_candidates": [paragraph | {"top_level": True}],
        "annotations": [{"long_answer": paragraph, "short_answers": [], "yes_no_answer": "NONE"}],
        **({"document_url": f"https://example.org/manuals/{manual}"} if with_address else {}),
    }


FORMATS = {
    "a table": table_row,
    "official": official_row,
    "official without addresses": lambda *row: official_row(*row, with_address=False),
}


def saved(path, row_of, manuals, questions=QUESTIONS):
    path.write_text(
        "".join(json.dumps(row_of(manual, asked)) + "\n" for manual in manuals for asked in questions)
    )
    return path


def keys_by_split(toy, path):
    dataset = task_for(*toy, "task=nq", f"data.train={path}").dataset
    return {name: list(dataset.by_key(split)) for name, split in dataset.for_training().items()}


@pytest.mark.parametrize("row_of", FORMATS.values(), ids=FORMATS)
def test_a_holdout_takes_whole_manuals(toy, tmp_path, row_of):
    keys = keys_by_split(toy, saved(tmp_path / "rows.jsonl", row_of, range(150)))
    held_out = Counter(key // len(QUESTIONS) for key in keys["eval"])
    assert list(held_out.values()) == [len(QUESTIONS)] * 15
    assert sorted(keys["train"] + keys["eval"]) == list(range(600))


@pytest.mark.parametrize("row_of", FORMATS.values(), ids=FORMATS)
def test_questions_about_a_single_page_are_held_out_too(toy, tmp_path, row_of):
    questions = [f"what does part {number} do" for number in range(40)]
    keys = keys_by_split(toy, saved(tmp_path / "rows.jsonl", row_of, [0], questions))
    assert (len(keys["train"]), len(keys["eval"])) == (36, 4)


@pytest.mark.parametrize("name", ["a table", "official"])
@pytest.mark.heavy
def test_the_same_questions_about_other_manuals_were_not_trained_on(run, tmp_path, name):
    train = saved(tmp_path / "train.jsonl", FORMATS[name], range(3))
    gold = saved(tmp_path / "gold.jsonl", FORMATS[name], [2, 3, 4])
    result = run(f"task=nq data.train={train} data.eval={gold} trainer.steps=1")
    account = result.details["accounts"]["eval"]
    assert (account["examples"], account["trained_on"]) == (12, len(QUESTIONS))


def test_the_question_and_the_address_are_those_that_a_whole_parse_gives(tmp_path):
    decoy = '"question_text": "a decoy", \\"document_url": "another'
    record = {
        "question_text": 'what is a "café\\" 😀',
        "document_url": "https://example.org/?a=1&b=\\",
        "document_html": decoy,
        "document_tokens": [{"token": "question_text"}, {"token": '"document_url'}],
    }
    spellings = [json.dumps(record), json.dumps(record, ensure_ascii=False, separators=(",", " : "))]
    (tmp_path / "rows.jsonl").write_text("\n".join(spellings))
    row = {
        "id": "1",
        "question": {"text": record["question_text"]},
        "document": {"url": record["document_url"]},
    }
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "rows.parquet")
    unparsed = [row for name in ("rows.jsonl", "rows.parquet") for row in pages.read(str(tmp_path / name))]
    expected = record["question_text"], record["document_url"]
    assert list(map(pages.question_and_address, unparsed)) == [expected] * 3


def test_so_they_are_in_the_official_files(data):
    path = data / "nq/nq-dev-10.jsonl.gz"
    with gzip.open(path) as file:
        expected = [(record["question_text"], record["document_url"]) for record in map(json.loads, file)]
    assert list(map(pages.question_and_address, pages.read(str(path)))) == expected
