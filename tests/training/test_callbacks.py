"""A Keras callback either works or is refused, with what to use in its place."""

import csv
import inspect
from pathlib import Path

import pytest

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.core.backend import keras
from experiments.runs.folder import Run
from experiments.training.callbacks import make_callbacks

from support import scalars

SHORT = "trainer.steps=4 trainer.eval_every=2 trainer.log_every=2 trainer.steps_per_loop=1 optimizer.lr=0.01"
REFUSED = {
    "ReduceLROnPlateau": "schedule=",
    "LearningRateScheduler": "schedule=",
    "ModelCheckpoint": "trainer.keep_checkpoints",
    "SidecarEvaluatorModelExport": "trainer.keep_checkpoints",
    "BackupAndRestore": "its own command resumes it",
    "EarlyStopping,restore_best_weights:true": "trainer.patience",
    "RemoteMonitor,unknown:1": "Check its arguments",
    "CallbackList": "must be a tf_keras.callbacks.Callback",
}
WORKING = [
    *("BaseLogger", "Callback", "History", "LambdaCallback", "ProgbarLogger", "TerminateOnNaN"),
    "CSVLogger,filename:log.csv",
    "EarlyStopping,monitor:val_loss,min_delta:9",
    "TensorBoard,log_dir:boards,histogram_freq:1",
]


def of_keras(*described):
    return [f"{{_target_:tf_keras.callbacks.{text}}}" for text in described]


def callbacks(*described):
    return f"trainer.callbacks=[{','.join(described)}]"


@pytest.mark.parametrize(("described", "remedy"), REFUSED.items())
def test_one_of_keras_that_cannot_work_is_refused_before_training(described, remedy):
    with pytest.raises(UserError, match=remedy):
        make_callbacks(composition.compose([callbacks(*of_keras(described))]))


@pytest.mark.heavy
def test_the_others_of_keras_work(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tried = {described.partition(",")[0] for described in (*REFUSED, *WORKING)}
    assert tried == {name for name, _ in inspect.getmembers(keras.callbacks, inspect.isclass)}
    assert run(SHORT, "trainer.steps=8", callbacks(*of_keras(*WORKING))).details["step"] == 4
    with open("log.csv") as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["0", "1"]
    assert len(scalars("boards/validation")["epoch_accuracy"]) == 2
    assert b"histogram" in next(Path("boards/train").glob("events.*")).read_bytes()


@pytest.mark.parametrize("loop", ["custom", pytest.param("fit", marks=pytest.mark.heavy)])
@pytest.mark.heavy
def test_what_a_callback_logs_is_kept_and_the_weights_that_it_changes_are_scored(run, loop):
    result = run(SHORT, f"trainer.loop={loop}", "schedule=constant", callbacks("user_callbacks.Shrink"))
    history, events = Run(result.run).read("history.json"), scalars(result.run)
    assert [(point["shrunk"], point["callback_accuracy"]) for point in history["eval"]] == [(1, 7), (2, 7)]
    assert [point["rate"] for point in history["train"]] == pytest.approx([0.01, 0.01])
    assert events["eval/shrunk"] == [(2, 1), (4, 2)]
    assert [step for step, _ in events["train/rate"]] == [2, 4]
    assert experiments.run("mode=eval", f"run={result.run}").eval == result.eval


@pytest.mark.parametrize(
    ("how", "remedy"),
    [
        ("set_rate", "schedule="),
        ("replace_rate", "schedule="),
        ("save", "trainer.checkpoint_every"),
        ("predict", "trainer.metric"),
        ("change_at_end", "method=ema"),
    ],
)
def test_what_a_callback_cannot_do_is_refused(run, how, remedy):
    with pytest.raises(UserError, match=remedy):
        run("trainer.steps=0", callbacks(f"{{_target_:user_callbacks.Overreach,how:{how}}}"))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["tuning=lora", callbacks("user_callbacks.Shrink")], "weights that are not trained"),
        ([callbacks(*of_keras("EarlyStopping,monitor:val_acc"))], "monitors val_acc, .* val_accuracy"),
    ],
)
def test_a_callback_that_would_fail_in_silence_stops_the_run(run, more, said):
    with pytest.raises(UserError, match=said):
        run("trainer.steps=1 trainer.eager=true", *more)
