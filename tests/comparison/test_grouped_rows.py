"""Rows that come in groups, through the commands: reports, both kinds of table, and `--on`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import experiments
from experiments.modes.identification import locate_run
from experiments.runs.folder import Run

from support import SAMPLES, examples_of, jsonl, task_for

COMMAND = f"task=classify trainer.eval_every=160 optimizer.lr=7e-3 data.train={SAMPLES}/tickets/train.csv"
SHOPS, REPEATS = 30, 12


def write_shops(path, shops):
    """All rows of a shop have one text, so they say no more than one of them does."""
    with open(SAMPLES / "tickets/train.csv") as source, open(path, "w", newline="") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(source)][::4][:shops]
        lines = [(*row, f"shop {shop}") for _ in range(REPEATS) for shop, row in enumerate(rows)]
        csv.writer(file).writerows([("text", "label", "shop"), *lines])


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    """A weak and a strong run."""
    folder = tmp_path_factory.mktemp("shops")
    write_shops(folder / "shops.csv", SHOPS)
    command = f"{COMMAND} data.eval={folder}/shops.csv output_dir={folder}/runs trainer.metric=accuracy"
    return [
        experiments.run(*toy, *command.split(), "data.group=text", f"trainer.steps={steps}").run
        for steps in (1, 160)
    ]


def rights_by_shop(run):
    answers = jsonl(f"{run}/predictions/eval.jsonl")[:SHOPS]
    return np.array([answer["label"] == answer["gold"] for answer in answers], float)


def report_of(run, *overrides):
    experiments.run("mode=report", f"run={run}", *overrides)
    return json.loads(Path(run, "report/report.json").read_text())


def second_row(document):
    [table] = json.loads(document)["tables"]
    return table["rows"][1], table["notes"]


@pytest.mark.heavy
def test_intervals_are_those_of_one_row_for_each_group(trained, printed):
    weak, strong = map(rights_by_shop, trained)
    exact = stats.binomtest(int(weak.sum()), SHOPS).proportion_ci()
    assert report_of(trained[0])["interval"] == pytest.approx(exact, abs=0.03)
    found = report_of(trained[1])["thresholds"][0]
    answered = round(found["coverage"] * SHOPS)
    exact = stats.binomtest(round(found["observed_precision"] * answered), answered, alternative="greater")
    assert found["lower_bound"] == pytest.approx(exact.proportion_ci().low, abs=0.03)
    paired = stats.ttest_rel(weak, strong).confidence_interval()
    row, notes = second_row(printed(*trained, "--json"))
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(paired, abs=0.02)
    assert "The 360 rows come in 30 groups, which are resampled whole." in notes
    on = ["--on", Path(trained[0]).parents[2] / "shops.csv", "--metric", "accuracy", "data.group=shop"]
    row = json.loads(printed(*reversed(trained), *on, "--json"))["models"][1]
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(paired, abs=0.02)


@pytest.mark.heavy
def test_a_gap_on_one_seed_is_not_marked_as_noise(trained, printed):
    table = printed(*trained, "--table")
    assert f"{rights_by_shop(trained[0]).mean():.4f}§" in table and "§ marks a score that is behind" in table
    assert r"$^\S$" in printed(*trained, "--latex")


@pytest.mark.heavy
@pytest.mark.parametrize("runs_again", [False, True])
def test_the_loss_gets_a_verdict(trained, printed, runs_again):
    weak, strong = (Run(run).result()["eval"]["loss"] for run in trained)
    on = ["--on", Path(trained[0]).parents[2] / "shops.csv"] * runs_again
    document = printed(*reversed(trained), *on, "--metric", "loss", "--json")
    row = json.loads(document)["models"][1] if runs_again else second_row(document)[0]
    assert (row["difference_low"] + row["difference_high"]) / 2 == pytest.approx(weak - strong, abs=1e-4)
    assert row["verdict"] == ("worse" if runs_again else "behind, on one seed")


@pytest.mark.heavy
def test_too_few_groups_give_no_interval_and_no_verdict(trained, tmp_path, printed):
    write_shops(tmp_path / "few.csv", 3)
    report = report_of(trained[0], f"data.eval={tmp_path}/few.csv")
    assert report["interval"] is None and "3 groups. That is too few groups" in " ".join(report["summary"])
    row = json.loads(printed(*trained, "--on", tmp_path / "few.csv", "--json"))["models"][1]
    assert (row["verdict"], row["difference_low"]) == ("too few groups to tell", None)


@pytest.mark.heavy
def test_runs_that_stored_no_groups_get_them_from_their_files_or_else_no_interval(trained, tmp_path, printed):
    expected = report_of(trained[0])["interval"], second_row(printed(*trained, "--json"))[0]["difference_low"]
    copies = [shutil.copytree(run, tmp_path / Path(run).name) for run in trained]
    for path in tmp_path.glob("*/predictions/eval.npz"):
        np.savez(path, mean=np.load(path)["mean"])  # as releases up to format 3 wrote it

    def judged():
        row, _ = second_row(printed(*copies, "--json"))
        return (
            report_of(copies[0], f"output={copies[0]}/report")["interval"],
            row["difference_low"],
            row["verdict"],
        )

    assert judged() == (*expected, "behind, on one seed")
    data = Path(trained[0]).parents[2] / "shops.csv"
    moved = data.rename(tmp_path / "moved.csv")
    try:
        assert judged() == (None, None, "not judged: groups unknown")
        assert second_row(printed(*trained, "--json"))[0]["difference_low"] == expected[1]
    finally:
        moved.rename(data)


@pytest.mark.parametrize("task", ["squad", "nq"])
@pytest.mark.heavy
def test_questions_about_one_page_are_one_group(run, tmp_path, task):
    rows = [
        {"question": f"where is {name} {page}", "context": f"It is in room {page} now.", "answers": ["room"]}
        for page in range(6)
        for name in "abc"
    ]
    (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = run(f"task={task} data.train={tmp_path}/q.jsonl data.eval={tmp_path}/q.jsonl trainer.steps=0")
    report = report_of(result.run)
    assert report["groups"] == 6 and "too few groups to tell a small" in " ".join(report["summary"])


@pytest.mark.heavy
def test_a_fold_of_format_3_keeps_its_uneven_rows_and_is_found_by_its_command(toy, tmp_path):
    shops = np.repeat(np.arange(6), [40, 9, 8, 7, 6, 5])
    lines = [f"text {row},{'ab'[row // 2 % 2]},{shop}s\n" for row, shop in enumerate(shops)]
    (tmp_path / "t.csv").write_text("".join(["text,label,shop\n", *lines]))
    command = f"task=classify data.train={tmp_path}/t.csv data.group=shop data.folds=2 trainer.steps=1"
    command = [*toy, *command.split(), f"output_dir={tmp_path}"]
    old = Run(experiments.run(*command, "data.uneven_folds=true").run)
    identity, config = old.read("identity.json"), yaml.safe_load(Path(old.file("config.yaml")).read_text())
    del identity["config"]["data.uneven_folds"], config["data"]["uneven_folds"]
    old.write("identity.json", identity | {"format": 3, "kept": {}})
    Path(old.file("config.yaml")).write_text(yaml.safe_dump(config | {"format": 3}))
    held_out = old.result()["eval"]["examples"]
    assert len(examples_of(task_for(*command), "eval")) == 40 < held_out
    assert locate_run(task_for(*command)).run == old
    assert locate_run(task_for(*command, "data.uneven_folds=false")).run != old
    assert experiments.run("mode=eval", f"run={old.path}").eval["examples"] == held_out
