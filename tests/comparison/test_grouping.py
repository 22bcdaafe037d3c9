"""Which runs are seeds of one setting, which settings meet, and that every table says the same of them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import experiments
from experiments.runs.folder import Run

from support import SAMPLES

TICKETS = SAMPLES / "tickets"
FITTED = (
    f"task=classify recipe=quick trainer.epochs=0 data.train={TICKETS}/train.csv data.eval={TICKETS}/eval.csv"
)
CLASSES = ["account", "billing", "shipping", "technical"]


def rows_in(document):
    [table] = json.loads(document)["tables"]
    return table["rows"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("key", "name", "contents"),
    [
        (
            "task.labels",
            "labels.yaml",
            [json.dumps(dict.fromkeys(CLASSES, word)) for word in ("help", "late")],
        ),
        ("data.unlabelled", "pool.csv", ["text\nwhere is my parcel\n", "text\nI want a refund\n"]),
    ],
)
def test_runs_that_read_other_content_are_other_settings(run, tmp_path, printed, key, name, contents):
    scores = []
    for seed, content in zip((1, 2, 3), [*contents, contents[1]], strict=True):
        (tmp_path / name).write_text(content)
        scores.append(run(FITTED, f"{key}={tmp_path / name}", f"seed={seed}").eval["macro_f1"])
    lone, pair = sorted(rows_in(printed(tmp_path / "outputs", "--json")), key=lambda row: row["seeds"])
    assert (lone["seeds"], pair["seeds"]) == (1, 2)
    assert [lone["mean"], pair["mean"]] == pytest.approx([scores[0], sum(scores[1:]) / 2])
    assert list(lone["settings"]) == [f"content of {name}"] and lone["settings"] != pair["settings"]
    cells = json.loads(printed(tmp_path / "outputs", "--table", "--json"))["cells"]
    assert sorted(cell["seeds"] for cell in cells) == [1, 2]
    assert all(f"content of {name}=" in cell["row"] for cell in cells)


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    """By the size of the training set and the seed."""
    outputs = f"output_dir={tmp_path_factory.mktemp('grouping')}"
    return {
        (size, seed): experiments.run(
            *toy, *FITTED.split(), outputs, f"data.train_limit={size}", f"seed={seed}"
        )
        for size, seed in [(120, 1), (120, 1000), (8, 1000)]
    }


@pytest.mark.heavy
def test_any_seed_counts_unless_a_study_made_the_run_for_tuning(trained, tmp_path, printed):
    runs = {
        job: Run(str(shutil.copytree(result.run, tmp_path / str(job)))) for job, result in trained.items()
    }
    assert trained[120, 1000].eval["macro_f1"] > trained[8, 1000].eval["macro_f1"]

    def cells():
        lines = csv.DictReader(printed(tmp_path, "--table", "--csv").splitlines())
        return sorted((line["row"], line["seeds"], line["chosen"]) for line in lines)

    assert cells() == [("data.train_limit=120", "2", ""), ("data.train_limit=8", "1", "")]
    assert [row["seeds"] for row in rows_in(printed(tmp_path, "--json"))] == [2, 1]
    for size in (120, 8):
        trial = {"stage": "tune", "tuned": {"data.train_limit": str(size)}}
        runs[size, 1000].write("identity.json", runs[size, 1000].read("identity.json") | trial)
    assert cells() == [("default", "1", "data.train_limit=120")]
    [row] = rows_in(printed(tmp_path, "--json"))
    assert [seed["seed"] for seed in row["runs"]] == [1]
    page = printed(tmp_path, "--html")
    assert "on one seed" in page and "for tuning are left out (2)" in page


@pytest.mark.heavy
def test_under_a_tie_every_table_calls_both_settings_best(run, tmp_path, printed):
    tied = [run(FITTED, f"tag={tag}") for tag in "ab"]
    behind = run(FITTED, "tag=c", "data.train_limit=8")
    assert tied[0].eval["macro_f1"] == tied[1].eval["macro_f1"] > behind.eval["macro_f1"]
    ranked = [row["verdict"] for row in rows_in(printed(tmp_path / "outputs", "--json"))]
    cells = json.loads(printed(tmp_path / "outputs", "--table", "--json"))["cells"]
    assert ranked == [cell["verdict"] for cell in cells]
    assert [verdict == "best" for verdict in ranked] == [True, True, False]
    phrase = {"within noise": "Within noise of it", "behind, on one seed": "Behind it, but on one seed"}[
        ranked[2]
    ]
    for flags in ([], ["--table"]):
        lead = (
            printed(tmp_path / "outputs", *flags, "--html")
            .partition("the best is ")[2]
            .partition("</div>")[0]
        )
        winners, _, others = lead.partition(phrase)
        assert [f"tag={tag}" in winners for tag in "abc"] == [True, True, False] and "tag=c" in others


UNDECLARED = """
from dataclasses import dataclass

from experiments.extend import ClassificationSettings, ClassificationTask, Labels, TextExample


@dataclass(frozen=True, kw_only=True)
class Settings(ClassificationSettings):
    rows: int = 12
    period: int = 1


class Undeclared(ClassificationTask[Settings]):
    Settings = Settings
    labels = Labels("classes", ["no", "yes"])

    def read(self, split):
        for number in range(self.settings.rows):
            label = ["no", "yes"][number // self.settings.period % 2]
            yield TextExample(id=str(number), text=f"row {number}", label=label, where="")
"""


@pytest.mark.heavy
def test_runs_meet_only_on_the_same_rows_whatever_their_task_declares(run, tmp_path, monkeypatch, printed):
    Path(tmp_path, "undeclared_task.py").write_text(UNDECLARED)
    Path(tmp_path, "conf/task").mkdir(parents=True)
    Path(tmp_path, "conf/task/undeclared.yaml").write_text(
        "# @package _global_\ndefaults: [{override /model: bert_tiny}]\n"
        "task: {_target_: undeclared_task.Undeclared, max_length: 16, keep: first, head: cls, "
        "rows: 12, period: 1}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    command = f"task=undeclared data.eval={TICKETS}/eval.csv trainer.steps=0"
    settings = ["task.rows=12", "task.max_length=32", "task.rows=10", "task.period=2"]
    folders = [run(command, setting, config_dir=tmp_path / "conf").run for setting in settings]
    tables = json.loads(printed(tmp_path / "outputs", "--json"))["tables"]
    together = [{seed["folder"] for row in table["rows"] for seed in row["runs"]} for table in tables]
    assert together == [set(folders[:2]), {folders[2]}, {folders[3]}]
    grid = json.loads(printed(tmp_path / "outputs", "--table", "--json"))
    assert [cell["verdict"] for cell in grid["cells"]] == [""] * 4
    assert any("scored on different examples" in note for note in grid["notes"])


@pytest.mark.heavy
def test_tables_are_told_apart_by_files_and_dates_and_missing_texts_get_a_notice(run, tmp_path, printed):
    lines = (TICKETS / "eval.csv").read_text().splitlines(keepends=True)
    for folder, rows, sizes in [("a", 41, (8, 120)), ("b", 31, (8,)), ("a", 21, (8,))]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "dev.csv").write_text("".join(lines[:rows]))
        for size in sizes:
            run(FITTED, f"data.eval={tmp_path}/{folder}/dev.csv", f"data.train_limit={size}")
    headings = sorted(
        line for line in printed(tmp_path / "outputs").splitlines() if line.startswith("classify")
    )
    start = f"classify (dev.csv, data.eval={tmp_path}"
    assert len(set(headings)) == 3 and headings[2] == f"{start}/b/dev.csv): macro_f1 on eval"
    assert all(heading.startswith(f"{start}/a/dev.csv, as it was on 2") for heading in headings[:2])
    cells = json.loads(printed(tmp_path / "outputs", "--table", "--json"))["cells"]
    assert f"dev.csv, data.eval={tmp_path}/b/dev.csv" in {cell["column"] for cell in cells}
    assert "texts and places are missing" in printed(tmp_path / "outputs", "--html")
