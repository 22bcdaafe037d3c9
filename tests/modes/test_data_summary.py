"""The lines that say, before training, what was understood of the data."""

import csv

import pytest

import experiments
from experiments.datasets.reader import Reader
from experiments.models.tokenizer import Tokenizer

from support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def summary(toy, capfd):
    def summary(*overrides, model=toy, **options):
        experiments.run("mode=prepare", *model, *overrides, **options)
        lines = [line.split(":", 1) for line in capfd.readouterr().err.splitlines() if line.startswith("  ")]
        return {title.strip(): text.strip() for title, text in lines}

    return summary


def test_a_table_is_described_and_the_cache_gives_the_same_lines(summary, tmp_path, monkeypatch):
    teams = ["billing"] * 20 + [f"team {number}" for number in range(9) for _ in range(10)]
    rows = [[f"I was charged twice for order {n}", "Refund", "Ann", team] for n, team in enumerate(teams)]
    with open(tmp_path / "tickets.csv", "w", newline="") as file:
        csv.writer(file).writerows([["Body", "Subject", "Agent", "Team"], *rows])
    columns = ["task.text=[subject,body]", "task.label=team", "task.max_length=8"]
    command = ["task=classify", f"data.train={tmp_path}/tickets.csv", "data.holdout=0.1", *columns]
    lines = summary(*command)
    assert list(lines) == ["train", "eval", "columns", "labels", "example", "target"]
    assert lines["train"].startswith("99 rows of tickets.csv;") and "99 (100.0%) truncated" in lines["train"]
    assert lines["eval"].startswith("11 rows held out from tickets.csv;")
    assert lines["columns"] == "text from 'Subject', 'Body'; label from 'Team'; ignored: 'Agent'"
    assert lines["labels"].startswith("10, with their rows in train: billing (18), team 0 (9), ")
    assert lines["labels"].endswith(", ..., team 6 (9), team 7 (9), team 8 (9)")
    assert (lines["example"], lines["target"]) == ("[CLS] refund i was charged twice for [SEP]", "billing")

    monkeypatch.setattr(Reader, "read", None)
    assert summary(*command) == lines


@pytest.mark.parametrize(
    ("task", "example", "target"),
    [
        ("classify task.kind=regression", "[CLS] a lighthouse keeper and a stray goose", "5"),
        ("classify task.kind=multilabel", "[CLS] i overpaid by fifty dollars . [SEP]", "billing"),
        ("ner", "[CLS] mira holt runs a bakery in harwick . [SEP]", "mira holt (person), harwick (place)"),
        ("squad", "[CLS] when was varnholm light built ? [SEP] varnholm light is a stone", "1871"),
        ("nq", "[CLS] [Q] when was varnholm light built [SEP] [ContextId=-1]", "short answer: 1871"),
        ("translate", "The ferry leaves at seven.", "Die Fähre legt um sieben ab."),
    ],
)
def test_the_example_is_the_first_of_the_sample(summary, task, example, target):
    model = {"model": ["model=transformer_tiny"]} if task == "translate" else {}
    lines = summary(*f"task={task} data=sample".split(), **model)
    assert lines["example"].startswith(example) and len(lines["example"]) <= 200
    assert lines["target"] == target


def test_a_users_task_needs_no_code_for_it(summary, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/capitals")
    (tmp_path / "lines.txt").write_text("the Sun came Out\n")
    data = [f"data.train={tmp_path}/lines.txt", "data.holdout=0"]
    lines = summary("task=capitals", *data, config_dir=ROOT / "examples/capitals/conf")
    assert lines["train"].startswith("1 row of lines.txt;")
    assert lines["example"] == "[CLS] the sun came out [SEP]"
    capital, counts = (field.split(" = ")[1].split() for field in lines["target"].split("; "))
    assert [flag for flag, count in zip(capital, counts, strict=True) if count == "1"] == list("0101")


@pytest.mark.parametrize(
    ("family", "text"),
    [("modernbert", "naïve í 渡し船\tferry"), ("xlm_roberta", "the ferry"), ("mpnet", "the ferry")],
)
def test_each_kind_of_tokenizer_is_decoded(family, text):
    tokenizer = Tokenizer((ROOT / f"tests/models/references/{family}/tokenizer.json").read_text())
    assert tokenizer.decode(tokenizer.encode([text])[0]).strip() == text
