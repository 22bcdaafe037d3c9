"""A study, from its file to its table."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

import experiments
from experiments import UserError
from experiments.studies import file, running

from support import SAMPLES, run_command, run_script, runs_in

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


@pytest.fixture(scope="module")
def outputs(toy, tmp_path_factory):
    path = lay_out(tmp_path_factory.mktemp("study"), toy)
    printed = study(path).stdout
    outputs = path.parent / "elsewhere/outputs"
    assert printed == (outputs / "paper/table.md").read_text()
    return outputs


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


def test_the_page_links_to_its_runs(outputs):
    links = re.findall(r'href="(\./[^"]+)"', (outputs / "paper/index.html").read_text())
    assert len(links) == 8
    assert all((outputs / "paper" / unquote(link) / "result.json").exists() for link in links)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_compiles(outputs, tmp_path):
    table = (outputs / "paper/table.tex").read_text()
    assert r"Full \& 100\%" in table
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)


def test_compare_makes_the_same_numbers_from_the_folder(outputs):
    printed = run_command(outputs, "--table", module="experiments.compare", cwd=outputs).stdout
    for (_, column), cell in cells_in(outputs).items():
        assert column == "Average" or f"{float(cell['mean']):.4f} ± {float(cell['std']):.4f}" in printed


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


@pytest.mark.slow
@pytest.mark.heavy
def test_from_python_and_after_the_data_is_edited(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = lay_out(tmp_path, toy, STUDY.split("first:")[0] + "rows: {Only: {data.eval: eval.csv}}")
    [first] = experiments.run_study(path).folder
    assert list(experiments.run_study(path).folder) == [first]
    with open("train.csv", "a") as table:
        table.write(Path("test.csv").read_text().splitlines()[-1] + "\n")
    with running.opened(str(path), []) as opened:
        assert "1 jobs, of which 0 are done" in opened.plan()


MISTAKES = {
    "rows:\n  A: {}\n  A: {tuning: lora}": "line 3: A is there twice, also on line 2",
    "rows:\n\tA: {}": "line 2: YAML takes spaces here, and not a tab",
    "row:\n  A: {}": "line 1: row is not a part of a study. Did you mean rows",
    "seeds: [1]": "has no rows",
    "rows: [a, b]": "line 1: expected names with their values",
    "rows:\n  A: {}\n  B:\n    optimizer.lrr: 1e-4": r"line 4, for B.*optimizer.lr\b",
    "rows:\n  A: {}\n  B: {tuning: lorra}": "line 3, for B.*lora",
    "rows:\n  A: {}\n  B:\n    seed: 1\n    data.train: gone.csv": "line 5, for B.*gone.csv",
    "rows:\n  A: {tag: '${run:mrcp}'}\nfirst: {mrpc: {}}": "line 2: .*Did you mean mrpc",
    "rows: {A: {seed: 1}}\ncolumns: {B: {seed: 2}}": "the row A and the column B",
    "rows: {A: {}}\ntune: {optimizer.lr: 1e-4}": "line 2: to tune a key",
    "rows: {A: {}}\nseeds: [1, 1]": "line 2: seeds must be",
    "rows: {A: {mode: clean}}": "line 1: mode is not a setting of a study",
    f"rows: {{A: {{}}}}\ntune: {{a: {list(range(100))}, b: {list(range(100))}}}": "makes 10,001 jobs",
}


@pytest.mark.parametrize("text", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_its_line_before_anything_trains(text, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("experiments.sweeps.workers.warm_up", lambda: None)
    Path("paper.yaml").write_text(text)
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
    config = experiments.commands.composition.compose(["task=classify", *overrides])
    assert (config.optimizer.lr, config.task.label, config.tag) == (1e-4, "no", "007")
    assert config.data.train == (str(tmp_path / "a b.csv"),)


@pytest.mark.parametrize("sweeper", ["grid", pytest.param("optuna", marks=pytest.mark.heavy)])
@pytest.mark.heavy
def test_a_sweep_in_a_config_file(sweeper, command, tmp_path):
    (tmp_path / "rates.yaml").write_text(
        f"defaults: [config, {{override hydra/sweeper: {sweeper}}}, _self_]\n"
        "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      optimizer.lr: 1e-3,1e-2\n"
        + ("    n_trials: 2\n" if sweeper == "optuna" else "")
    )
    arguments = "--config-dir . --config-name rates trainer.steps=2"
    assert "2 jobs, of which 0 are done" in command(arguments, "--plan").stdout or sweeper == "optuna"
    assert not runs_in(tmp_path / "outputs")
    command(arguments)
    rates = set(experiments.results(tmp_path / "outputs")["optimizer.lr"])
    assert rates == {1e-3, 1e-2} if sweeper == "grid" else rates <= {1e-3, 1e-2}


@pytest.mark.slow
@pytest.mark.heavy
def test_a_sweep_from_python_returns_its_runs_and_its_failures(toy, tmp_path):
    frame = experiments.sweep(*toy, f"output_dir={tmp_path}", "trainer.steps=3", "optimizer.lr=1e-3,1e30")
    assert dict(zip(frame["optimizer.lr"], frame.status, strict=True)) == {1e-3: "finished", 1e30: "failed"}
