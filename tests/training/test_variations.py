"""Losses, layer-wise rates, frozen layers and samples of the training set, against plain NumPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from experiments.commands import composition
from experiments.core.backend import tf
from experiments.models import losses
from experiments.runs.folder import Run

from support import examples_of, largest_gap, last_weights, only_run, task_for

ALL_AT_ONCE = (
    "trainer.steps=3 task.loss=focal task.label_smoothing=0.1 optimizer.layer_decay=0.5 "
    "tuning.freeze_layers=1 data.train_limit=40 model.dropout=0 optimizer.lr=1e-2 optimizer.epsilon=1e-3"
)


@pytest.mark.parametrize("name", ["cross_entropy", "focal"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_losses_follow_their_formulas(name, smoothing):
    settings = composition.compose([f"task.loss={name}", f"task.label_smoothing={smoothing}"]).task
    logits = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)
    logits[1, 3] = -1e4  # padding, which is no choice
    targets = np.array(
        [[1 - smoothing, *[smoothing / 3] * 3], [smoothing / 2, smoothing / 2, 1 - smoothing, 0]]
    )
    logs = log_softmax(logits, axis=1)
    expected = -(targets * logs * (1 - np.exp(logs)) ** (2 if name == "focal" else 0)).sum(axis=1)
    actual = losses.for_training(settings)(tf.constant(logits), tf.constant([0, 2]), logits > -1e4)
    assert actual.numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.heavy
def test_each_layer_moves_by_its_share_of_the_rate(run, two_layers):
    start = last_weights(run("trainer.steps=0", two_layers))
    plain = last_weights(run("trainer.steps=1 optimizer.lr=1e-2", two_layers))
    decayed = last_weights(run("trainer.steps=1 optimizer.lr=1e-2 optimizer.layer_decay=0.5", two_layers))
    for name in start:
        share = (
            1 / 8
            if "embeddings" in name
            else 1 / 4
            if "layer_0" in name
            else 1 / 2
            if "layer_1" in name
            else 1
        )
        assert decayed[name] - start[name] == pytest.approx(share * (plain[name] - start[name]), abs=3e-7), (
            name
        )


@pytest.mark.heavy
def test_frozen_layers_stay_and_have_no_optimizer_state(run, two_layers):
    start = last_weights(run("trainer.steps=0", two_layers))
    result = run(ALL_AT_ONCE, two_layers)
    end = last_weights(result)
    frozen = {name for name in start if "embeddings" in name or "layer_0" in name}
    unmoved = {name for name in start if np.array_equal(start[name], end[name])}
    assert unmoved - {"encoder/layer_1/key/bias"} == frozen  # a softmax ignores that bias
    stored = b"".join(path.read_bytes() for path in Path(result.run).glob("checkpoints/**/optim*"))
    assert b"layer_1" in stored and b"layer_0" not in stored and b"embeddings" not in stored
    assert largest_gap(end, last_weights(run(ALL_AT_ONCE, two_layers, "trainer.loop=fit"))) == 0


@pytest.mark.heavy
def test_replicas_give_the_same_weights(run, command, two_layers, tmp_path):
    command(ALL_AT_ONCE, two_layers, "strategy=mirrored", "strategy.cpu_replicas=2", "output_dir=replicas")
    alone = last_weights(run(ALL_AT_ONCE, two_layers))
    assert largest_gap(alone, last_weights(only_run(tmp_path / "replicas"))) < 1e-5


@pytest.mark.parametrize("task", ["ner", "squad"])
@pytest.mark.heavy
def test_other_tasks_train_on_the_loss_and_evaluate_on_the_plain_one(task, run):
    common = f"task={task} data=sample trainer.steps=1 optimizer.lr=1e-12 model.dropout=0"
    plain, focal = run(common), run(common, "task.loss=focal")
    curves = [Run(each.run).read("history.json")["train"][0]["loss"] for each in (plain, focal)]
    assert curves[1] < curves[0] and focal.eval["loss"] == pytest.approx(plain.eval["loss"])


def test_a_smaller_sample_lies_within_a_larger_one_and_leaves_validation_alone(toy):
    def texts(limit, split):
        task = task_for(*toy, "task=classify", "data=sample", f"data.train_limit={limit}")
        return {each.text for each in examples_of(task, split)}

    assert len(texts(20, "train")) == 20 and texts(20, "train") < texts(50, "train")
    assert texts(20, "eval") == texts("null", "eval")
