"""Rows have keys of ours, and one digest by which leaks are found."""

import csv
import sys
from pathlib import Path

import pytest

import experiments
from experiments import UserError

from support import ROOT, SAMPLES, jsonl, task_for

LONG = " ".join(["Word"] * 100)
PICKY = """
from dataclasses import dataclass
from experiments.extend import ClassificationSettings, ClassificationTask, Labels, TextExample

@dataclass(frozen=True, kw_only=True)
class Settings(ClassificationSettings):
    every: int

class Picky(ClassificationTask):
    Settings = Settings
    labels = Labels("classes", ["even", "odd"])

    def read(self, split):
        for number in range(0, 60, self.settings.every):
            yield TextExample(str(number), f"row {number}", label=self.labels.names[number % 2])
"""
REVIEWS = """
from capitals_task import Capitals, Words
from experiments import extend

class Table(extend.Reader):
    columns = ("title", "body")
    gold_columns = ("stars",)

class Reviews(Capitals):
    reader = property(lambda self: Table(self.config))
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a user's module beside examples/capitals."""
    monkeypatch.syspath_prepend(ROOT / "examples/capitals")

    def write(text):
        (tmp_path / "users_task.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    sys.modules.pop("users_task", None)


@pytest.fixture
def capitals(run, module):
    folder = ROOT / "examples/capitals"
    return lambda *more: run(
        "task=capitals", f"data.train={folder}/lines.txt", *more, config_dir=folder / "conf"
    )


def test_a_setting_that_a_reader_does_not_declare_loses_no_rows(module):
    module(PICKY)
    for every, rows in {3: 20, 1: 60}.items():
        dataset = task_for(
            "task=demo", "task._target_=users_task.Picky", f"+task.every={every}", f"data.train={__file__}"
        ).dataset
        train, held_out = (dataset.by_key(split) for split in dataset.for_training().values())
        assert sorted([*train, *held_out]) == list(range(rows))
        assert len(held_out) == rows // 10


def test_a_reader_that_names_its_columns_reads_tables(module, tmp_path):
    module(REVIEWS)
    (tmp_path / "a.csv").write_text("Body;stars;title\nGreat;5;One\n;3;\nPoor;1;Two\n")
    (tmp_path / "b.jsonl").write_text('{"title": "Three", "body": "Fine"}\n')
    files = f"data.train={tmp_path}/a.csv", f"data.test={tmp_path}/b.jsonl", "data.holdout=0"
    conf = ROOT / "examples/capitals/conf"
    dataset = task_for("task=capitals", "task._target_=users_task.Reviews", *files, config_dir=conf).dataset
    splits = dataset.for_training()
    assert [row.cells for row in dataset.examples(splits["train"])] == [
        {"title": "One", "body": "Great", "stars": "5", "id": "0"},
        {"title": "Two", "body": "Poor", "stars": "1", "id": "2"},
    ]
    assert [list(facts.texts) for facts in dataset.facts(splits["test"])] == [["Three", "Fine"]]


@pytest.mark.parametrize("respell", [str.upper, lambda text: f" {text}".replace(" ", "\u00a0 ")])
def test_a_digest_ignores_letter_case_and_spacing(respell, tmp_path):
    with open(SAMPLES / "tickets/train.csv") as source, open(tmp_path / "again.csv", "w") as copy:
        header, *rows = csv.reader(source)
        csv.writer(copy).writerows([header, *((respell(text), label) for text, label in rows)])
    dataset = task_for("task=classify", "data=sample", f"data.eval={tmp_path}/again.csv").dataset
    train, again = (dataset.survey(split)["digests"] for split in dataset.for_training().values())
    assert train == again and len(set(train)) == len(rows)


@pytest.mark.heavy
def test_a_row_that_the_featurizer_skips_keeps_its_place(capitals, tmp_path):
    (tmp_path / "new.txt").write_text(f"One Two\n{LONG}\nthree\n{LONG}\n")
    result = capitals("trainer.steps=1", f"data.eval={tmp_path}/new.txt")
    assert result.eval["examples"] == 2
    assert Path(result.run, "predictions/eval.keys").read_text().split() == ["0", "2"]
    experiments.run(
        "mode=predict", f"run={result.run}", f"data.test={tmp_path}/new.txt", f"output={tmp_path}/p.jsonl"
    )
    answers = experiments.load(result.run).predict(["One Two", LONG, "three", LONG])
    assert jsonl(tmp_path / "p.jsonl") == answers
    assert [answer.get("gold") for answer in answers] == [[True, True], None, [False], None]
    assert answers[1] == answers[3] == {"skipped": "lines that are too long"}


def test_a_featurizer_that_drops_a_row_in_silence_is_refused(capitals, monkeypatch):
    from capitals_task import Words

    whole = Words.featurize
    monkeypatch.setattr(Words, "featurize", lambda self, rows, split: whole(self, rows[1:], split))
    with pytest.raises(UserError, match=r"Words.featurize gave 5 items for 6 rows"):
        capitals("data.holdout=0", "task.max_length=63")
