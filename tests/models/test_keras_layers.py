"""A user's Keras layers and variables are parameters like ours, and what could not be is refused."""

import random
from pathlib import Path

import numpy as np
import pytest

import experiments
from experiments import UserError
from experiments.core.backend import keras, tf
from experiments.devices.cluster import connect
from experiments.inference.built_model import build_model
from experiments.kernels.dropout import NO_DROPOUT, Dropout
from experiments.models import adoption
from experiments.models.parameters import Parameters, Role, values
from experiments.runs.folder import Run
from experiments.training.learner import Learner
from experiments.training.optimizers import make_optimizer

from support import fitted_to_data, largest_gap, last_weights, only_run, run_command, task_for

HERE = Path(__file__).parent
EVERYTHING = "task.head=user_layers.Everything"
SHORT = "trainer.steps=4 trainer.batch_size=8 trainer.eval_every=4 optimizer.lr=0.01"
ROLES = {
    "stack/layer_with_weights-0/kernel": Role.KERNEL,
    "stack/layer_with_weights-0/bias": Role.BIAS,
    "more/0/inner/kernel": Role.KERNEL,
    "more/0/inner/bias": Role.BIAS,
    "more/1/norm/gamma": Role.NORM,
    "more/1/norm/beta": Role.NORM,
    "more/2/gate": Role.NORM,
    "temperature": Role.NORM,
    "shift": Role.EMBEDDING,
    "fixed/kernel": Role.KERNEL,
    "fixed/bias": Role.BIAS,
    "classifier/kernel": Role.KERNEL,
    "classifier/bias": Role.BIAS,
}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(HERE)


@pytest.fixture
def methods(tmp_path):
    """A folder of configs with the methods in user_layers.py."""
    (tmp_path / "conf/method").mkdir(parents=True)
    for name, kind in {"projected": "Projected", "noisy": "NoisyGradients"}.items():
        (tmp_path / f"conf/method/{name}.yaml").write_text(f"_target_: user_layers.{kind}\n")
    return str(tmp_path / "conf")


def head_of(parameters):
    return {
        name.removeprefix("head/keras/"): value
        for name, value in values(parameters.variables).items()
        if name.startswith("head/")
    }


def built_with(toy, seed=0):
    task = task_for(*toy, EVERYTHING)
    fitted = fitted_to_data(task)
    parameters = Parameters(fitted.model.initial_weights(), seed)
    return build_model(task.config, fitted, parameters, will_train=True), parameters, fitted


def test_variables_are_named_after_attributes_and_follow_from_the_seed_alone(toy):
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, again, other = (head_of(built_with(toy, seed)[1]) for seed in (0, 0, 1))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    assert first.keys() == ROLES.keys() and largest_gap(first, again) == 0
    random_ones = {name for name in ROLES if name.endswith(("kernel", "gate", "shift"))}
    assert {name for name in first if (first[name] != other[name]).any()} == random_ones


def test_only_kernels_and_tables_decay_and_a_frozen_layer_is_not_trained(toy):
    _, parameters, _ = built_with(toy)
    assert {name: parameters.roles[f"head/keras/{name}"] for name in ROLES} == ROLES
    parameters.assign({name: np.ones(v.shape) for name, v in parameters.variables.items()})
    optimizer = make_optimizer(task_for("optimizer.weight_decay=0.5").config.optimizer, 1.0, parameters)
    optimizer.apply_gradients([(tf.zeros(v.shape), v) for v in parameters.trainable.values()])
    decayed = {name for name in ROLES if name.endswith(("kernel", "shift"))} - {"fixed/kernel"}
    found = {name: float(value.mean()) for name, value in head_of(parameters).items()}
    assert found == {name: 0.5 if name in decayed else 1 for name in ROLES}


def test_keras_noise_is_on_only_in_training_and_follows_from_the_seed(toy):
    model, _, _ = built_with(toy)
    x = tf.ones([50, 16])

    def noisy(dropout):
        with dropout.as_current():
            return model._head.stack(x).numpy(), model._head.more[0](x).numpy()

    calm, first, again, other = map(noisy, [NO_DROPOUT, *(Dropout(tf.constant([n, 0])) for n in (1, 1, 2))])
    assert (calm[0] == 0).mean() == 0 and (first[0] == 0).mean() == pytest.approx(0.3, abs=0.06)
    for layer in (0, 1):
        assert np.ptp(calm[layer], axis=0).max() < 1e-5 < np.ptp(first[layer], axis=0).min()
        assert (first[layer] == again[layer]).all() and (first[layer] != other[layer]).any()


def test_under_bfloat16_a_layer_sums_in_float32_and_returns_the_type_that_it_got(toy):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    layer = built_with(toy)[0]._head._classifier
    with tf.GradientTape() as tape:
        narrow = layer(tf.ones([4000, 16], tf.bfloat16))
    assert (narrow.dtype, layer(tf.ones([1, 16])).dtype) == (tf.bfloat16, tf.float32)
    assert (tape.gradient(narrow, layer.bias).numpy() == 4000).all()


def test_a_model_without_such_layers_is_not_called_to_find_them(toy, monkeypatch):
    monkeypatch.setattr(adoption, "made_up_batch", None)
    for overrides in (toy, ["task=translate", "data=sample", "model=transformer_tiny"]):
        task = task_for(*overrides)
        parameters = Learner(task.config, fitted_to_data(task), connect(task.config)).parameters
        assert not any("keras" in name for name in parameters.variables)


def test_a_dense_layer_learns_and_the_stored_run_gives_the_reported_score(run):
    result = run("task.head=user_layers.Plain tuning=frozen trainer.steps=30 optimizer.lr=0.1")
    assert np.abs(last_weights(result)["head/keras/dense/bias"]).min() > 0
    again = experiments.run("mode=eval", f"run={result.run}", "trainer.precision=float32")
    assert again.eval == pytest.approx({key: result.eval[key] for key in again.eval}, abs=1e-6)


@pytest.mark.heavy
def test_a_run_that_did_not_save_its_layers_says_so(run, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(Parameters, "adopt", lambda *_: None)
        as_released.setattr("experiments.models.purity.key_of", lambda _: 0)
        as_released.setattr("experiments.kernels.recording.key_of", lambda _: 0)
        result = run("task.head=user_layers.Plain trainer.steps=1")
    for command in ("mode=eval", "mode=export", "trainer.steps=2"):
        with pytest.raises(UserError, match="lacks the weights 'head/keras/dense/kernel', 'head/keras/dense"):
            experiments.run(command, f"run={result.run}")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task.head=user_layers.Global", "'stray/bias', 'stray/kernel', which would be neither trained nor"),
        ("task.head=user_layers.Global trainer.eager=true", "'stray/bias', 'stray/kernel'"),
        ("task.head=user_layers.Closure trainer.accumulate=2", "'enclosed'"),
        ("task.head=user_layers.Closure trainer.steps=0", "'enclosed'"),
        ("task.head=user_layers.Noisy trainer.xla=true", r"tf.random \(.*dropout.next_seed"),
        ("task.head=user_layers.Noisy trainer.eager=true", r"tf.random \("),
        ("task.head=user_layers.NoisyInNumpy trainer.loop=fit", "np.random"),
        ("task.head=user_layers.NoisyInPython", "Python's random"),
        ("method=noisy", r"tf.random \("),
        ("task.head=user_layers.AlwaysTraining trainer.steps=0", "changes a variable while it answers"),
        ("task.head=user_layers.Normalized trainer.accumulate=2", "'head/keras/norm/moving_mean'.*LayerNorm"),
        ("optimizer._target_=user_layers.new_sgd", "Return tf_keras.optimizers.legacy.SGD instead"),
    ],
)
def test_what_would_go_wrong_in_silence_is_refused(run, methods, overrides, message):
    with pytest.raises(UserError, match=message):
        run(overrides, config_dir=methods)


@pytest.mark.heavy
@pytest.mark.parametrize("head", ["Everything", "Normalized"])
def test_a_run_is_resumed_exactly_by_the_other_loop_and_exported(run, methods, tmp_path, head):
    common = f"task.head=user_layers.{head} method=[projected,ema] method.projected.rate=0.2 {SHORT}"
    common += " schedule=constant schedule.warmup_steps=0"
    whole = run(common, "export=true", "export_format=onnx", config_dir=methods)
    elsewhere = f"output_dir={tmp_path / 'resumed'}"
    half = run(common.replace("steps=4", "steps=2"), elsewhere, config_dir=methods)
    early = last_weights(half)
    resumed = experiments.run(f"run={half.run}", "trainer.steps=4", "trainer.loop=fit", config_dir=methods)
    assert resumed.run == half.run and largest_gap(last_weights(whole), last_weights(resumed)) == 0
    unchanged = {name for name, value in last_weights(whole).items() if (value == early[name]).all()}
    assert {name for name in unchanged if name.startswith(("head/", "method/"))} == (
        {"head/keras/fixed/kernel", "head/keras/fixed/bias"} if head == "Everything" else set()
    )
    experiments.run("mode=export", f"run={whole.run}", "export_format=saved_model")  # it checks itself
    for stored in (whole.run, f"{whole.run}/export/onnx"):
        again = experiments.run("mode=eval", f"run={stored}", "trainer.precision=float32")
        assert again.eval["loss"] == pytest.approx(whole.eval["loss"], abs=1e-5)


@pytest.mark.heavy
def test_replicas_parts_and_xla_train_the_layers_of_heads_and_methods_alike(run, toy, methods, tmp_path):
    common = f"task.head=user_layers.Plain method=projected model.dropout=0 optimizer.epsilon=1e-3 {SHORT}"
    common += " optimizer.weight_decay=1.0"
    alone = last_weights(run(common, config_dir=methods))
    assert {"method/projected/guess/kernel", "method/projected/project/layer_with_weights-0/bias"} < {*alone}
    (tmp_path / "split").mkdir()
    split = f"--config-dir {methods} {common} strategy.cpu_replicas=2 trainer.accumulate=2 trainer.xla=true"
    run_command(*split.split(), *toy, cwd=tmp_path / "split", env={"PYTHONPATH": str(HERE)})
    assert largest_gap(alone, last_weights(only_run(tmp_path / "split"))) < 2e-5


@pytest.mark.heavy
def test_layers_train_in_bfloat16_on_two_replicas_and_open_on_one(toy, tmp_path):
    words = [toy[0], EVERYTHING, *SHORT.split(), "trainer.precision=bfloat16", "strategy.cpu_replicas=2"]
    run_command(*words, "trainer.loop=fit", cwd=tmp_path, env={"PYTHONPATH": str(HERE)})
    stored = only_run(tmp_path)
    assert Run(stored.path).weights("last")["head/keras/temperature"] != 1
    again = experiments.run("mode=eval", f"run={stored.path}", "trainer.precision=float32")
    assert again.eval["loss"] == pytest.approx(stored.result()["eval"]["loss"], rel=0.03)
