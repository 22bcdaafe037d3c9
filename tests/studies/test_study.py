"""A study, from its file to its table."""

import csv
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from safetensors.numpy import load_file, save_file

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.config import schema
from experiments.core.lease import Lease
from experiments.runs.folder import Run
from experiments.studies import file, running
from experiments.studies.cells import cells_of, first_jobs
from experiments.sweeps import worker_pool

from support import ROOT, SAMPLES, finish, run_command, run_script, runs_in, start_command, wait_until
from toy_models import write_toy_bert

STUDY = """\
settings: {task: classify, model.source: toy, trainer: {steps: 3, precision: float32}, data.train: train.csv}
first:
  earlier: {seed: 7}
rows:
  Full & 100%: {}
  2024: {model.source: "${run:earlier}", tuning.freeze_layers: 1, optimizer.lr: 1e-2}
columns:
  no: {data.eval: eval.csv, data.test: test.csv}
  Held out: {data.holdout: 0.3}
tune: {optimizer.lr: [1e-4, 3e-2]}
seeds: [1, 2]
"""
RATES = {1e-4: "1e-4", 3e-2: "3e-2"}


def lay_out(folder, toy, text=STUDY):
    shutil.copytree(toy[0].partition("=")[2], folder / "toy")
    shutil.copy(SAMPLES / "tickets/train.csv", folder)
    header, *rows = (SAMPLES / "tickets/eval.csv").read_text().splitlines(keepends=True)
    (folder / "eval.csv").write_text("".join([header, *rows[::2]]))
    (folder / "test.csv").write_text("".join([header, *rows[1::2]]))
    (folder / "paper.yaml").write_text(text)
    return folder / "paper.yaml"


def study(path, *more, **options):
    """From another folder than the file's."""
    (path.parent / "elsewhere").mkdir(exist_ok=True)
    return run_command(path, *more, module="experiments.study", cwd=path.parent / "elsewhere", **options)


def cells_in(outputs):
    with open(outputs / "paper/table.csv", encoding="utf-8-sig") as lines:
        return {(row["row"], row["column"]): row for row in csv.DictReader(lines)}


def plan_of(path, *overrides):
    """By job, its status and its steps."""
    with running.opened(str(path), overrides) as opened:
        rows = [re.split(r" {2,}", line) for line in opened.plan().splitlines()[2:-1]]
    return {name: tuple(facts[:2]) for name, *facts in rows}


@pytest.fixture
def without_workers(tmp_path, monkeypatch):
    """For a study in `tmp_path` that must launch nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker_pool, "warm_up", lambda: None)
    monkeypatch.setattr(worker_pool, "take", lambda *_: pytest.fail("A job was launched."))


@pytest.fixture(scope="module")
def outputs(toy, tmp_path_factory):
    path = lay_out(tmp_path_factory.mktemp("study"), toy)
    printed = study(path).stdout
    outputs = path.parent / "elsewhere/outputs"
    assert printed == (outputs / "paper/table.md").read_text()
    return outputs


@pytest.mark.heavy
def test_every_number_is_that_of_the_runs_own_files(outputs):
    runs = [
        (json.loads((each.parent / "identity.json").read_text())["config"], json.loads(each.read_text()))
        for each in outputs.glob("**/result.json")
    ]
    assert len(runs) == 1 + 2 * 2 + 4 * 2
    for (row, column), cell in cells_in(outputs).items():
        if column == "Average":
            continue
        own = [
            (config, result)
            for config, result in runs
            if (config.get("tuning.freeze_layers") == 1) == (row == "2024")
            and bool(config["data.test"]) == (column == "no")
        ]
        split = "test" if column == "no" else "eval"
        trials = {config["optimizer.lr"]: result for config, result in own if config["seed"] == 1000}
        rate = max(sorted(trials), key=lambda each: trials[each]["eval"][cell["metric"]], default=1e-2)
        scores = [
            result[split][cell["metric"]]
            for config, result in own
            if config["seed"] in (1, 2) and config["optimizer.lr"] == rate
        ]
        assert len(scores) == int(cell["seeds"]) == 2
        assert float(cell["mean"]) == pytest.approx(statistics.mean(scores))
        assert float(cell["std"]) == pytest.approx(statistics.stdev(scores))
        assert cell["split"] == {"test": "test", "eval": "validation"}[split]
        assert cell["chosen"] == (f"optimizer.lr={RATES[rate]}" if trials else "")
        assert cell["at_edge"] == ("optimizer.lr" if trials else "")
        assert f"{statistics.mean(scores):.4f}" in (outputs / "paper/table.md").read_text()
    cells = cells_in(outputs)
    for row in ("2024", "Full & 100%"):
        means = [float(cells[row, column]["mean"]) for column in ("no", "Held out")]
        assert float(cells[row, "Average"]["mean"]) == pytest.approx(statistics.mean(means))
    for column in ("no", "Held out", "Average"):
        own = [cell for (_, name), cell in cells.items() if name == column]
        assert max(own, key=lambda cell: float(cell["mean"]))["verdict"] == "best"
        assert all(cell["verdict"] for cell in own)


@pytest.mark.heavy
def test_the_page_links_to_its_runs(outputs):
    links = re.findall(r'href="(\./[^"]+)"', (outputs / "paper/index.html").read_text())
    assert len(links) == 8
    assert all((outputs / "paper" / unquote(link) / "result.json").exists() for link in links)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
@pytest.mark.heavy
def test_the_latex_compiles(outputs, tmp_path):
    table = (outputs / "paper/table.tex").read_text()
    assert r"Full \& 100\%" in table
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.heavy
def test_compare_makes_the_same_numbers_from_the_folder(outputs):
    printed = run_command(outputs, "--table", module="experiments.compare", cwd=outputs).stdout
    for (_, column), cell in cells_in(outputs).items():
        if column != "Average":
            assert f"{float(cell['mean']):.4f} ± {float(cell['std']):.4f}" in printed


@pytest.mark.heavy
def test_each_run_records_its_stage(outputs):
    identities = [run.read("identity.json") for run in runs_in(outputs)]
    stages = {(stored["config"]["seed"], stored["stage"], bool(stored["tuned"])) for stored in identities}
    assert stages == {(7, "first", False), (1000, "tune", True), (1, "report", False), (2, "report", False)}
    for stored in identities:
        if stored["stage"] == "tune":
            assert stored["tuned"] == {"optimizer.lr": RATES[stored["config"]["optimizer.lr"]]}


@pytest.mark.usefixtures("without_workers")
@pytest.mark.heavy
def test_a_finished_study_trains_nothing_and_returns_its_runs(outputs, tmp_path):
    copy = shutil.copytree(outputs, tmp_path / "outputs")
    frame = experiments.run_study(outputs.parents[1] / "paper.yaml")
    assert sorted(frame.folder) == sorted(run.path for run in runs_in(copy))
    assert dict(frame.stage.value_counts()) == {"first": 1, "tune": 4, "report": 8}
    assert cells_in(copy) == cells_in(outputs)


@pytest.mark.usefixtures("without_workers")
def test_a_run_may_be_a_trial_and_a_result(toy, run):
    """Whichever command comes first, the run stays among the seeds of a comparison."""
    Path("paper.yaml").write_text("rows: {A: {tune: {trainer.steps: [0]}}}\ntune: {trainer.epochs: [1, 2]}")
    trial, _ = (Run(run(f"trainer.steps=0 seed={seed}").run) for seed in (1000, 0))
    assert (trial.read("identity.json")["stage"], trial.read("identity.json")["tuned"]) == (None, {})
    assert list(experiments.run_study("paper.yaml", *toy).stage) == ["tune", "tune", "report"]
    assert trial.read("identity.json")["stage"] is None
    assert trial.read("identity.json")["tuned"]["trainer.steps"] == "0"
    assert cells_in(Path("outputs"))["A", "Score"]["chosen"] == "trainer.steps=0"  # the epochs had no effect


@pytest.mark.heavy
def test_results_is_a_frame_and_needs_no_tensorflow(outputs):
    script = (
        "import sys, experiments; frame = experiments.results(sys.argv[1]);"
        "print(len(frame), set(frame.status), frame.score.notna().all(), 'tensorflow' in sys.modules)"
    )
    assert run_script(script, outputs, cwd=outputs).stdout.strip() == "13 {'finished'} True False"


@pytest.mark.heavy
def test_only_what_is_missing_trains_and_a_failed_cell_is_marked(outputs):
    path, before = outputs.parents[1] / "paper.yaml", cells_in(outputs)
    stamps = {each: each.stat().st_mtime_ns for each in outputs.glob("**/result.json")}
    wider = path.with_name("wider") / "paper.yaml"
    shutil.copytree(path.parent, wider.parent, ignore=shutil.ignore_patterns("elsewhere"))
    wider.write_text(STUDY.replace("columns:", "  Diverging: {optimizer.lr: 1e30}\ncolumns:"))
    copy = shutil.copytree(outputs, wider.parent / "elsewhere/outputs")
    assert "17 jobs, of which 13 are done. The others have 12 steps left" in study(wider, "--plan").stdout
    assert len(runs_in(copy)) == 13
    study(wider, status=1)
    cells = cells_in(copy)
    assert cells["Diverging", "no"]["verdict"] == "failed" and not cells["Diverging", "Average"]["mean"]
    assert {key: cells[key]["mean"] for key in before} == {key: cell["mean"] for key, cell in before.items()}
    assert stamps == {each: (copy / each.relative_to(outputs)).stat().st_mtime_ns for each in stamps}


@pytest.mark.usefixtures("without_workers")
@pytest.mark.heavy
def test_edited_data_is_trained_on_again(outputs, tmp_path):
    folder = shutil.copytree(outputs.parents[1], tmp_path / "copy")
    moved = f"output_dir={folder}/elsewhere/outputs"
    assert {status for status, _ in plan_of(folder / "paper.yaml", moved).values()} == {"done"}
    (folder / "test.csv").write_text((folder / "eval.csv").read_text())
    new = [name for name, (status, _) in plan_of(folder / "paper.yaml", moved).items() if status == "new"]
    assert len(new) == 6
    assert all(", no, " in name for name in new)


@pytest.mark.usefixtures("without_workers")
def test_a_study_notices_other_weights_of_its_ranker(toy, run, tmp_path):
    write_toy_bert(tmp_path / "ranker", layers=1, head=["score"])
    Path("paper.yaml").write_text(
        "rows: {A: {task: nq, data: sample, trainer.steps: 0, task.ranker: ranker}}"
    )
    trained = run("task=nq data=sample trainer.steps=0 task.ranker=ranker").run
    assert list(experiments.run_study("paper.yaml", *toy).folder) == [trained]
    weights = load_file("ranker/model.safetensors")
    save_file(weights | {"classifier.weight": -weights["classifier.weight"]}, "ranker/model.safetensors")
    assert plan_of("paper.yaml", *toy) == {"A, Score": ("new", "0")}


@pytest.mark.heavy
@pytest.mark.usefixtures("without_workers")
def test_a_ranker_may_be_a_first_run(toy, run):
    Path("paper.yaml").write_text(
        "settings: {data: sample, trainer.steps: 0}\nfirst: {pairs: {task: glue, task.name: stsb}}\n"
        "rows: {A: {task: nq, task.ranker: '${run:pairs}'}}"
    )
    assert plan_of("paper.yaml", *toy) == {"pairs": ("new", "0"), "A, Score": ("waits for pairs",)}
    with pytest.raises(UserError, match=r"for A, Score.*gone\.jsonl"):
        Path("wrong.yaml").write_text(
            Path("paper.yaml").read_text().replace("nq,", "nq, data.eval: gone.jsonl,")
        )
        plan_of("wrong.yaml", *toy)
    ranker = run("task=glue task.name=stsb data=sample trainer.steps=0").run
    assert plan_of("paper.yaml", *toy) == {"pairs": ("done", "0"), "A, Score": ("new", "0")}
    with running.opened("paper.yaml", toy) as opened:
        assert opened.jobs()[1].config.task.ranker == ranker


@pytest.mark.heavy
@pytest.mark.slow
def test_a_study_of_a_users_parts_waits_for_a_job_that_is_held(toy, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/capitals", tmp_path / "capitals")
    (folder / "conf/optimizer").mkdir()
    (folder / "conf/optimizer/sgd.yaml").write_text("defaults: [adamw, _self_]\n_target_: study_sgd.sgd")
    (folder / "study_sgd.py").write_text(
        "def sgd(settings, schedule):\n"
        "    import tf_keras\n    return tf_keras.optimizers.legacy.SGD(schedule)"
    )
    (folder / "paper.yaml").write_text(
        "rows: {A: {task: capitals, optimizer: sgd, data.train: lines.txt, trainer.steps: 2}}"
    )
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(worker_pool, "warm_up", lambda: None)
    with running.opened("paper.yaml", toy, "conf") as opened:
        [job] = opened.jobs()
    arguments = ["paper.yaml", "--config-dir", "conf", *toy]
    with open("errors", "w") as errors, Lease(job.run.path):  # as the worker of another study would
        process = start_command(*arguments, module="experiments.study", cwd=folder, stderr=errors)
        wait_until(lambda: f"Waiting for process {os.getpid()}" in Path("errors").read_text(), process)
    assert "failed" not in finish(process).stdout
    [row] = experiments.run_study("paper.yaml", *toy, config_dir="conf").to_dict("records")
    assert (row["folder"], row["status"], row["step"]) == (job.run.path, "finished", 2)
    assert (row["task"], row["optimizer"]) == ("capitals", "sgd")


# A key, the one that it replaces, and a value for each.
REPLACEMENTS = [
    ("trainer.epochs", 2, "trainer.steps", 7),
    ("trainer.epochs", 2, "trainer.min_steps", 70),
    ("trainer.batch_size", 8, "trainer.batch_tokens", 256),
    ("data.holdout", 0.3, "data.min_holdout", 2),
    ("task.max_length", 32, "model.own_length", True),
    ("schedule.warmup_ratio", 0.3, "schedule.warmup_steps", 2),
]


def test_every_replacement_is_tried():
    assert {(key, other) for key, _, other, _ in REPLACEMENTS} == set(schema.replacements())


@pytest.mark.usefixtures("without_workers")
def test_a_rows_epochs_replace_the_steps_of_all(toy):
    """The demo has 120 rows, and so 8 batches of 16."""
    Path("paper.yaml").write_text("settings: {trainer.steps: 5}\nrows: {A: {}, B: {trainer.epochs: 2}}")
    assert plan_of("paper.yaml", *toy) == {"A, Score": ("new", "5"), "B, Score": ("new", "16")}


@pytest.mark.parametrize(("key", "value", "other", "replaced"), REPLACEMENTS)
def test_a_key_replaces_another_of_a_part_that_it_overrides(key, value, other, replaced, tmp_path):
    wins, loses = f"{key}: {value}", f"{other}: {replaced}"
    compose = functools.cache(composition.compose)

    def in_force(text, **given):
        (tmp_path / "paper.yaml").write_text(text)
        paper = file.read(str(tmp_path / "paper.yaml"))
        [cell] = cells_of(paper, given)
        specs = [*first_jobs(paper, given), *(cell.trials or cell.reported(None))]
        values = [schema.flatten(compose(spec.overrides({})).as_dict()) for spec in specs]
        return {(settings[key], settings[other]) for settings in values}

    for text in (
        f"settings: {{{loses}}}\nrows: {{A: {{{wins}}}}}\nfirst: {{B: {{{wins}}}}}",
        f"settings: {{{loses}}}\nrows: {{A: {{}}}}\ncolumns: {{B: {{{wins}}}}}",
        f"settings: {{{loses}}}\nrows: {{A: {{}}}}\ntune: {{{key}: [{value}]}}",
        f"columns: {{B: {{{loses}}}}}\nrows: {{A: {{{wins}}}}}",
        f"tune: {{{other}: [{replaced}]}}\nrows: {{A: {{{wins}}}}}",
    ):
        assert in_force(text) == {(value, None)}, text
    assert in_force(f"rows: {{A: {{{loses}}}}}", **{key: file.Value(str(value), 0)}) == {(value, None)}
    assert in_force(f"settings: {{{wins}}}\nrows: {{A: {{{loses}}}}}") == {(value, replaced)}


MISTAKES = {
    "rows:\n  A: {}\n  A: {tuning: lora}": "line 3: A is there twice, also on line 2",
    "rows:\n\tA: {}": "line 2: YAML takes spaces here, and not a tab",
    "row:\n  A: {}": "line 1: row is not a part of a study. Did you mean rows",
    "seeds: [1]": "has no rows",
    "rows: [a, b]": "line 1: expected names with their values",
    "rows:\n  A: {}\n  B:\n    optimizer.lrr: 1e-4": r"line 4, for B.*optimizer.lr\b",
    "rows:\n  A: {}\n  B: {tuning: lorra}": "line 3, for B.*lora",
    "rows:\n  A: {}\n  B:\n    seed: 1\n    data.train: gone.csv": "line 5, for B.*gone.csv",
    "rows:\n  A: {tag: '${run:mrcp}'}\nfirst: {mrpc: {}}": "line 2, for A.*Did you mean mrpc",
    "rows: {A: {}}\nfirst:\n  a: {tag: '${run:b}'}\n  b: {}": "line 3, for a.*comes before this",
    "rows: {A: {data.holdout: 0, task: classify, data.train: t.csv}}\ntune: {tag: [a]}": "needs a validation",
    "rows: {A: {seed: 1}}\ncolumns: {B: {seed: 2}}": "the row A and the column B",
    "rows: {A: {}}\ntune: {optimizer.lr: 1e-4}": "line 2: to tune a key",
    "rows: {A: {}}\nseeds: [1, 1]": "line 2: seeds must be",
    "rows: {A: {mode: clean}}": "line 1: mode is not a setting of a study",
    f"rows: {{A: {{}}}}\ntune: {{a: {list(range(100))}, b: {list(range(100))}}}": "makes 10,001 jobs",
}


@pytest.mark.parametrize("text", MISTAKES, ids=range(len(MISTAKES)))
@pytest.mark.usefixtures("without_workers")
def test_a_mistake_names_its_line_before_anything_trains(text, toy, tmp_path):
    Path("paper.yaml").write_text(text)
    shutil.copy(SAMPLES / "tickets/train.csv", "t.csv")
    with pytest.raises(UserError, match=f"(?s)paper.yaml.*{MISTAKES[text]}"):
        experiments.run_study("paper.yaml", *toy)
    assert not runs_in(tmp_path)


def test_values_mean_what_they_would_on_the_command_line(tmp_path):
    (tmp_path / "paper.yaml").write_text(
        "rows:\n  1.10: &base {optimizer.lr: 1e-4, task.label: no, tag: 007}\n"
        "  off: {<<: *base, data.train: [a b.csv]}"
    )
    rows = file.read(str(tmp_path / "paper.yaml")).rows
    assert list(rows) == ["1.10", "off"]
    overrides = [f"{key}={value.text}" for key, value in rows["off"].settings.items()]
    config = composition.compose(["task=classify", *overrides])
    assert (config.optimizer.lr, config.task.label, config.tag) == (1e-4, "no", "007")
    assert config.data.train == (str(tmp_path / "a b.csv"),)


def test_a_class_is_no_path_although_a_folder_has_its_name(tmp_path):
    (tmp_path / "billing").mkdir()
    (tmp_path / "paper.yaml").write_text(
        "rows:\n  Listed: {task.labels: [billing, 007], model.source: billing}\n"
        "  In a file: {task.labels: classes.txt, model.source: org/name}"
    )
    listed, in_file = (
        composition.compose(
            ["task=classify", *(f"{key}={value.text}" for key, value in row.settings.items())]
        )
        for row in file.read(str(tmp_path / "paper.yaml")).rows.values()
    )
    assert (listed.task.labels, listed.model.source) == (("billing", "007"), str(tmp_path / "billing"))
    assert (in_file.task.labels, in_file.model.source) == (str(tmp_path / "classes.txt"), "org/name")
