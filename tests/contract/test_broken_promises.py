"""Each promise fails on a task that breaks it, and `check_task` says so."""

import functools
from pathlib import Path

import pytest

import experiments
from experiments import extend
from experiments.contract import check
from experiments.contract.promises import PROMISES, CannotApply
from experiments.contract.subject import Subject

from support import SAMPLES

pytestmark = pytest.mark.slow
heavy = functools.partial(pytest.param, marks=pytest.mark.heavy)

BROKEN = [
    heavy("Impure", "loops", r"With trainer.loop=fit, the weight \S+ differs"),
    heavy("Impure", "resuming", r"After resuming, the weight \S+ differs"),
    heavy("Impure", "reopening", r"In a new process, answers\[0\].logits\[0\] is"),
    heavy("Impure", "tpu", "no kernel for PyFunc"),
    heavy("Centred", "replicas", r"two parts each, the weight \S+ differs"),
    heavy("Centred", "neighbours", r"From a file, with the .*, answers\[\d+\]"),
    heavy("Centred", "export_saved_model", r"From the saved_model export, with the .*, answers\[\d+\]"),
    ("Careless", "python", r"From Python, .*answers\[\d+\]"),
    ("Careless", "server", r"From the server, .*answers\[\d+\]"),
    ("Careless", "leaks", "none trained on"),
    ("Careless", "untidy_predictions", r"unusable ids, answers\[\d+\]"),
    ("Careless", "untidy_report", "unusable ids, .*mistakes"),
    heavy("Careless", "untidy_comparison", r"unusable ids, models\[0\]"),
]


def command_for(task, toy):
    data = f"data.train={SAMPLES}/tickets/eval.csv"
    return ["task=capitals", f"task._target_=broken_tasks.{task}", data, *toy]


@pytest.fixture(scope="module")
def subject_of(toy, capitals, helper, tmp_path_factory):
    return functools.cache(
        lambda task: Subject(command_for(task, toy), capitals / "conf", tmp_path_factory.mktemp(task), helper)
    )


@pytest.mark.parametrize(("task", "promise", "evidence"), BROKEN)
def test_a_broken_promise_fails_with_its_evidence(subject_of, task, promise, evidence):
    with pytest.raises(AssertionError, match=evidence):
        PROMISES[promise](subject_of(task))


@pytest.mark.heavy
def test_a_keras_layers_randomness_breaks_no_promise(subject_of):
    PROMISES["replicas"](subject_of("Dropping"))
    with pytest.raises(CannotApply, match="noise other than dropout"):
        PROMISES["replicas"](subject_of("Noisy"))


def test_rows_without_their_gold_columns_are_not_scored(run, capitals, tmp_path):
    (tmp_path / "bare.csv").write_text("text\nWhere is Anna\nIn Paris\n")
    command = [*command_for("Marked", []), "data.holdout=0.3", f"data.test={tmp_path}/bare.csv"]
    trained = run("trainer.steps=0", *command, config_dir=capitals / "conf")
    assert trained.eval["examples"] and not trained.test
    assert "gold" not in experiments.load(trained.run).predict(["Where is Anna"])[0]


@pytest.mark.heavy
def test_check_task_names_all_broken_promises_and_leaves_nothing(toy, capitals, tmp_path, monkeypatch, capfd):
    chosen = {name: PROMISES[name] for name in ("score", "leaks", "export_onnx")}
    monkeypatch.setattr(check, "PROMISES", {"crashing": lambda subject: 1 / 0, **chosen})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = [*command_for("Flattering", toy), "output_dir=mine", "export=true", "strategy=tpu"]
    with pytest.raises(AssertionError) as failure:
        extend.check_task(*command, config_dir=capitals / "conf")
    summary, crash, score = str(failure.value).splitlines()
    assert summary == "The task breaks 2 of 4 promises."
    assert crash == "crashing is broken: ZeroDivisionError: division by zero"
    assert score.startswith("score is broken: On the answers of mode=predict, scores.words is 1, and not 0.")
    assert capfd.readouterr().err.splitlines()[-2:] == [
        "leaks: kept",
        "export_onnx: cannot apply: that format is not offered for a tagger",
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.heavy
def test_check_task_passes_the_task_that_the_broken_ones_vary_and_spares_its_run(run, capitals):
    trained = Path(run("trainer.steps=1", *command_for("Sound", []), config_dir=capitals / "conf").run)
    files = {path: path.stat().st_mtime_ns for path in trained.parents[1].rglob("*")}
    outcomes = extend.check_task(f"run={trained}")
    assert outcomes.keys() == PROMISES.keys()
    exempt = {name for name, outcome in outcomes.items() if outcome != "kept"}
    assert exempt == {name for name in PROMISES if name.startswith("export_")} - {"export_saved_model"}
    assert files == {path: path.stat().st_mtime_ns for path in trained.parents[1].rglob("*")}
