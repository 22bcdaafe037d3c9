"""A key that a command gives, and that has no effect, gets a warning. No other key does."""

import re

import pytest

import experiments
from experiments.commands import composition
from experiments.modes import idle_keys
from experiments.tasks.opening import make_task

from support import SAMPLES

TABLE = SAMPLES / "tickets/train.csv"


def named_in(text):
    return {
        key
        for keys in re.findall(r"(?:Warning: |^)([\w. ]+?) ha(?:s|ve) no effect", text, re.M)
        for key in keys.split(" and ")
    }


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        ("run=new output_dir=elsewhere seed=2 optimizer.lr=1e-4", "output_dir"),
        ("run=new output_dir=gs://bucket/outputs", ""),  # the cache is there
        (
            "output=model predictions=a.csv export_format=onnx split=test",
            "output predictions export_format split",
        ),
        ("export=true output=model export_format=onnx checkpoint=last", ""),
        ("checkpoint=last code=saved", "checkpoint code"),
        (
            "trainer.steps=5 trainer.epochs=2 schedule=cosine schedule.power=2",
            "trainer.epochs schedule.power",
        ),
        ("trainer.epochs=0 optimizer=lamb optimizer.lr=0.1 seed=3", "optimizer optimizer.lr"),
        (
            "mode=predict data.eval=a.csv data.test=b.csv trainer.epochs=1 output=c",
            "data.eval trainer.epochs",
        ),
        ("mode=list task=nq trainer.xla=true output_dir=elsewhere", "task trainer.xla"),
        ("mode=prepare optimizer.clip_norm=null task.eval_max_length=64 strategy=cpu tag=a output=null", ""),
        ("task=classify task.separator=x task.thresholds=tuned", "task.separator task.thresholds"),
        ("task=nq task.top_candidates=2 task.max_contexts=9", "task.top_candidates"),
    ],
)
def test_the_other_keys_decide(command, idle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings = idle_keys.warnings(composition.compose(command.split()))
    assert named_in("\n".join(warnings)) == set(idle.split())


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        (f"data.eval={TABLE} data.holdout=0.1 data.seed=1 data.sheet=a", "data.holdout data.seed data.sheet"),
        ("data.holdout=0.3 data.seed=1 data.quoted=true data.encoding=utf8 trainer.eval_limit=5", ""),
        (
            "data.rows=turns data.offsets=utf8 data.split_column=part",
            "data.rows data.offsets data.split_column",
        ),
        ("data.holdout=0 trainer.eval_limit=5", "trainer.eval_limit"),
    ],
)
def test_the_data_decides(command, idle):
    task = make_task(composition.compose(["task=classify", f"data.train={TABLE}", *command.split()]))
    warnings = idle_keys.warnings(task.config, idle_keys.data_use(task, task.dataset.for_training()))
    assert named_in("\n".join(warnings)) == set(idle.split())


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        ("task=classify data.rows=turns", ""),
        ("task=classify data.rows=turns.parts", ""),
        ("task=classify data.rows=trns", "data.rows"),
        ("task=classify data.rows=turns.prts", "data.rows"),
        *((f"task={task} data.offsets=utf8", "") for task in ("ner", "squad", "nq")),
    ],
)
def test_the_records_decide(tmp_path, command, idle):
    flat = '{"text": "a", "label": "x", "question": "q", "context": "c"'
    (tmp_path / "t.jsonl").write_text(flat + "}\n" + flat + ', "turns": [{"parts": [{"text": "b"}]}]}')
    task = make_task(composition.compose([f"data.train={tmp_path}/t.jsonl", *command.split()]))
    warnings = idle_keys.warnings(task.config, idle_keys.data_use(task, task.dataset.for_training()))
    assert named_in("\n".join(warnings)) == set(idle.split())


@pytest.mark.heavy
def test_a_run_that_is_opened_answers_only_for_the_new_command(run, tmp_path, capfd):
    folder = tmp_path / "mine"
    run("task=demo trainer.steps=0 data.holdout=0.5", f"run={folder}")
    errors = capfd.readouterr().err
    assert "Warning: output_dir has no effect, because run= already names the run's folder." in errors
    assert errors.count("data.holdout has no effect") == 1
    experiments.run(f"run={folder}")
    assert not named_in(capfd.readouterr().err)
    experiments.load(folder, "optimizer.lr=0.5")
    assert "optimizer.lr has no effect, because mode=predict trains nothing." in capfd.readouterr().err


def test_a_key_of_several_other_modes_gets_one_message():
    with pytest.raises(experiments.UserError) as refusal:
        experiments.run("mode=list", "abstain_below=0.5")
    [line] = str(refusal.value).splitlines()
    assert "is for mode=predict or mode=serve." in line
