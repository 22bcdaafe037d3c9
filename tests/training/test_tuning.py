import dataclasses
import math

import numpy as np
import pytest

import experiments
from experiments import UserError
from experiments.commands import composition
from experiments.config.names import locate
from experiments.core.backend import tf
from experiments.models.parameters import Parameters, count, zeros
from experiments.runs.folder import Run
from experiments.training.optimizers import make_optimizer
from experiments.training.rates import KerasSchedule
from experiments.training.schedules import Length

from support import fitted_for, last_weights, scalars, task_for


def rates(overrides, steps, steps_per_epoch=10):
    config = composition.compose(overrides.split())
    schedule = locate(config.schedule._target_, "schedule._target_")(
        config.schedule, config.optimizer.lr, Length(steps, steps_per_epoch)
    )
    return [float(KerasSchedule(schedule)(tf.constant(step, tf.int64))) for step in range(steps)]


SCHEDULES = {
    "schedule=linear": lambda s: (s + 1) / 5 if s < 4 else (40 - s) / 36,
    "schedule=linear schedule.warmup_steps=0 schedule.power=2 schedule.end_lr=0.1": lambda s: (
        0.1 + 0.9 * (1 - s / 40) ** 2
    ),
    "schedule=constant": lambda s: min(1, (s + 1) / 5),
    "schedule=cosine": lambda s: (s + 1) / 5 if s < 4 else (1 + math.cos(math.pi * (s - 4) / 36)) / 2,
    "schedule=cyclic schedule.cycle_steps=15 schedule.warmup_steps=3": lambda s: min(
        (s % 15 + 1) / 4, (15 - s % 15) / 12
    ),
    "schedule=noam schedule.warmup_steps=8": lambda s: (
        math.sqrt(8) * min(1, (s + 1) / 8) / math.sqrt(max(s + 1, 8))
    ),
}


@pytest.mark.parametrize("overrides", SCHEDULES)
def test_schedules_follow_their_formulas(overrides):
    assert rates(f"optimizer.lr=1.0 {overrides}", 40) == pytest.approx(
        list(map(SCHEDULES[overrides], range(40))), abs=1e-6
    )


@pytest.mark.hub("bert_tiny")
def test_the_imdb_recipe_has_its_published_rates_and_parameters():
    by_epoch = [2e-3 * (e + 1) / 20 if e < 20 else 2e-3 * (1e-6 / 2e-3) ** ((e - 20) / 10) for e in range(30)]
    assert rates("recipe=imdb_adapter", 60, 2) == pytest.approx(np.repeat(by_epoch, 2).tolist(), rel=1e-5)
    model = fitted_for("recipe=imdb_adapter").model
    parameters = Parameters(model.initial_weights(), 0, "adapter")
    model.build(parameters)
    assert count(parameters.trainable) == 223_898


def adam_update(t, m, v, weight, decay):
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-3) + decay * weight


def radam_update(t, m, v, weight, decay):
    limit = 2 / (1 - 0.999) - 1
    rho = limit - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho <= 4:
        return m / (1 - 0.9**t)
    return math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) * adam_update(
        t, m, v, weight, 0
    )


def lamb_update(t, m, v, weight, decay):
    update = adam_update(t, m, v, weight, decay)
    return update * (np.linalg.norm(weight) / np.linalg.norm(update) if decay else 1)


@pytest.mark.parametrize(
    ("name", "update", "decay"),
    [
        ("adamw", adam_update, 0.01),
        ("adam", adam_update, 0),
        ("radam", radam_update, 0),
        ("lamb", lamb_update, 0.01),
    ],
)
def test_optimizers_follow_their_formulas_and_spare_biases_and_norms(name, update, decay):
    settings = dataclasses.replace(composition.compose([f"optimizer={name}"]).optimizer, epsilon=1e-3)
    random, parameters = np.random.default_rng(0), Parameters({}, seed=0)
    weights = {leaf: random.normal(size=4) for leaf in ("kernel", "bias", "gamma", "beta")}
    variables = [parameters.add(f"a/{leaf}", [4], zeros) for leaf in weights]
    parameters.assign({f"a/{leaf}": value for leaf, value in weights.items()})
    optimizer = make_optimizer(settings, 0.1, parameters)
    m = v = 0
    for t in range(1, 13):
        gradient = random.normal(0, 0.05, size=4)
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        weights = {
            leaf: w - 0.1 * update(t, m, v, w, decay * (leaf == "kernel")) for leaf, w in weights.items()
        }
        pairs = [(tf.constant(gradient, tf.float32), variable) for variable in variables]
        optimizer.apply_gradients(pairs, experimental_aggregate_gradients=False)
        np.testing.assert_allclose(
            [variable.numpy() for variable in variables], list(weights.values()), atol=2e-5
        )


@pytest.mark.parametrize(
    ("method", "trained"),
    [("adapter", ("tuning/", "head/", "_norm/")), ("lora", ("tuning/", "head/")), ("frozen", ("head/",))],
)
@pytest.mark.heavy
def test_frozen_weights_stay_unchanged_and_out_of_the_checkpoints(run, toy, method, trained):
    result = run(f"tuning={method} trainer.steps=6 optimizer.lr=0.01 optimizer.l2=0.001")
    stored, original = Run(result.run), task_for(*toy).pretrained_weights()
    model = experiments.load(result.run)
    final = {
        name: variable.numpy()
        for name, variable in model._predictor.engine.built.parameters.variables.items()
    }
    changed = {
        name for name, value in final.items() if name not in original or (value != original[name]).any()
    }
    assert changed == {name for name in final if any(part in name for part in trained)}
    assert stored.checkpoints.tensors(6, "weights").keys() == changed
    assert {name.partition("/")[2] for name in stored.checkpoints.tensors(6, "optimizer")} == changed | {""}
    assert result.details["trainable_parameters"] == sum(final[name].size for name in changed)
    if method == "adapter":
        with pytest.raises(UserError, match="has adapters"):
            run(f"model.source={result.run}")


@pytest.mark.heavy
def test_adapters_and_lora_start_at_the_pretrained_model(run):
    plain, *tuned = (
        run(f"tuning={method} trainer.epochs=0").eval["loss"] for method in ("full", "adapter", "lora")
    )
    assert tuned == pytest.approx([plain, plain], abs=1e-4)


@pytest.mark.heavy
def test_the_penalty_and_clipping_act_on_the_first_step_as_defined(run):
    base = (
        "tuning=frozen model.dropout=0 optimizer=radam schedule=constant schedule.warmup_steps=0 "
        "optimizer.lr=1.0"
    )
    start = last_weights(run(f"{base} trainer.steps=0"))
    variants = ("optimizer.clip_norm=0", "optimizer.clip_norm=0 optimizer.l2=0.5", "optimizer.clip_norm=0.01")
    results = [run(f"{base} trainer.steps=1 {variant}") for variant in variants]
    # RAdam's first update is the gradient itself.
    head = [name for name in start if name.startswith("head/")]
    plain, penalized, clipped = (
        np.concatenate([(start[n] - last_weights(each)[n]).ravel() for n in head]) for each in results
    )
    weights = np.concatenate([start[name].ravel() for name in head])
    np.testing.assert_allclose(penalized, plain + weights, atol=1e-6)
    np.testing.assert_allclose(clipped, plain * 0.01 / np.linalg.norm(plain), atol=1e-6)
    logs = [scalars(each.run) for each in results]
    assert logs[0]["train/gradient_norm"][0][1] == pytest.approx(np.linalg.norm(plain), rel=1e-4)
    assert logs[1]["train/loss"][0][1] - logs[0]["train/loss"][0][1] == pytest.approx(
        0.5 * weights @ weights, rel=1e-3
    )
