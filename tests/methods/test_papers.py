"""Each built-in method's loss and gradient, against its paper's formula on one unpacked example at a time."""

import numpy as np
import pytest

from experiments.core.backend import tf
from experiments.devices.cluster import connect
from experiments.features import pipeline
from experiments.features.plan import Batching, Plan
from experiments.kernels.dropout import Dropout
from experiments.models.packing import Packing
from experiments.modes.setup import prepare_training
from experiments.runs.folder import Run
from experiments.training.learner import Learner
from experiments.training.passes import SEEDS_PER_PASS
from experiments.training.schedules import Length

from support import largest_gap, last_weights, task_for

pytestmark = pytest.mark.slow
SIZE = 7


class Bench:
    """A toy classifier, one step's batch, and that step's examples one by one."""

    def __init__(self, toy, *overrides, config_dir=None):
        task = task_for(*toy, "task=classify", "data=sample", *overrides, config_dir=config_dir)
        fitted, prepared = prepare_training(task, task.dataset.for_training())
        self.learner = Learner(task.config, fitted, connect(task.config))
        self.variables = list(self.learner.parameters.trainable.values())
        batching = Batching(prepared["train"], SIZE, seed=0)
        self.batches = pipeline.dataset(
            Plan.of(batching, range(1), accumulate=task.config.trainer.accumulate)
        )
        part = {
            name: tensor[0]
            for name, tensor in next(iter(pipeline.dataset(Plan.of(batching, range(1))))).items()
        }
        self.tokens = [tf.boolean_mask(part["tokens"], part["owners"] == n + 1)[None] for n in range(SIZE)]
        self.labels = part["targets"].numpy()[:, 0].astype(int).tolist()

    def alone(self, n):
        return pipeline.from_padded(
            self.tokens[n], tf.ones_like(self.tokens[n]), tf.zeros_like(self.tokens[n])
        )

    def log_probabilities(self, n, pass_number=0):
        dropout = Dropout(tf.constant([0, pass_number * SEEDS_PER_PASS]))
        return tf.nn.log_softmax(self.learner.model.logits(self.alone(n), dropout))[0]

    def check(self, plain_loss):
        objective = self.learner.train_step(Length(1, 1)).objective
        step = tf.function(lambda batch: objective(batch, 0, None), autograph=False)
        figures, gradients = step.get_concrete_function(self.batches.element_spec)(next(iter(self.batches)))
        with tf.GradientTape() as tape:
            loss = plain_loss()
        assert float(figures[0]) == pytest.approx(float(loss), rel=1e-5)
        for ours, plain in zip(gradients, tape.gradient(loss, self.variables), strict=True):
            np.testing.assert_allclose(tf.convert_to_tensor(ours), tf.convert_to_tensor(plain), atol=2e-5)


@pytest.fixture(autouse=True)
def dropout_by_pass(monkeypatch):
    """Real masks depend on where a token lies. These scale by a factor that differs between passes."""

    def mask(self, shape, rate, dtype, pool=None):
        return (
            None
            if self._seed is None
            else tf.fill(shape, 1 + 0.1 * tf.cast(self._seed[1] // SEEDS_PER_PASS, dtype))
        )

    monkeypatch.setattr(Dropout, "mask", mask)


def test_rdrop(toy):
    bench = Bench(toy, "method=rdrop", "method.rdrop.alpha=40")

    def of_example(n, label):
        one, two = (bench.log_probabilities(n, number) for number in (0, 1))
        both_ways = tf.reduce_sum(tf.exp(one) * (one - two)) + tf.reduce_sum(tf.exp(two) * (two - one))
        assert both_ways > 1e-6
        return -(one[label] + two[label]) / 2 + 40 * both_ways / 2

    bench.check(lambda: sum(map(of_example, range(SIZE), bench.labels)) / SIZE)


@pytest.mark.parametrize("more", ["trainer.accumulate=1", "trainer.recompute=true"])
@pytest.mark.heavy
def test_fgm(toy, monkeypatch, more):
    bench = Bench(toy, "method=fgm", "method.fgm.epsilon=0.7", more)
    encoder = bench.learner.model._encoder
    embed = encoder._embeddings

    def loss_with(n, label, shift, pass_number):
        with monkeypatch.context() as patch:
            patch.setattr(encoder, "_embeddings", lambda packing: embed(packing) + shift)
            patch.setattr(encoder, "_recomputes", False)
            return -bench.log_probabilities(n, pass_number)[label]

    def of_example(n, label):
        zero = tf.zeros([bench.tokens[n].shape[1], 16])
        with tf.GradientTape() as tape:
            tape.watch(zero)
            clean = loss_with(n, label, zero, 0)
        gradient = tape.gradient(clean, zero).numpy()
        return clean + loss_with(n, label, 0.7 * gradient / np.linalg.norm(gradient), 1)

    bench.check(lambda: sum(map(of_example, range(SIZE), bench.labels)) / SIZE)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.heavy
def test_contrastive(toy, parts):
    bench = Bench(
        toy, "method=contrastive", "method.contrastive.temperature=0.05", f"trainer.accumulate={parts}"
    )
    labels = bench.labels

    def plain():
        encode = bench.learner.model._encoder
        firsts = [encode(Packing(bench.alone(n)), Dropout())[0] for n in range(SIZE)]
        z = [vector / tf.norm(vector) for vector in firsts]
        terms = []
        for i in range(SIZE):
            affinity = {j: tf.exp(tf.tensordot(z[i], z[j], 1) / 0.05) for j in range(SIZE) if j != i}
            if positives := [j for j in affinity if labels[j] == labels[i]]:
                terms.append(
                    -sum(tf.math.log(affinity[j] / sum(affinity.values())) for j in positives)
                    / len(positives)
                )
        assert terms
        usual = -sum(bench.log_probabilities(n)[label] for n, label in enumerate(labels)) / SIZE
        return usual + 0.5 * sum(terms) / len(terms)

    bench.check(plain)


@pytest.mark.heavy
def test_the_walk_throughs_sam_takes_the_gradient_at_the_worst_nearby_weights(toy, idea):
    bench = Bench(toy, "method=sam", "method.sam.rho=0.5", "optimizer.clip_norm=0", config_dir=idea / "conf")

    def plain_gradients():
        with tf.GradientTape() as tape:
            loss = -sum(bench.log_probabilities(n)[label] for n, label in enumerate(bench.labels)) / SIZE
        return list(map(tf.convert_to_tensor, tape.gradient(loss, bench.variables)))

    before, first = [variable.numpy() for variable in bench.variables], plain_gradients()
    for variable, gradient in zip(bench.variables, first, strict=True):
        variable.assign_add(0.5 * gradient / tf.linalg.global_norm(first))
    expected = plain_gradients()
    for variable, value in zip(bench.variables, before, strict=True):
        variable.assign(value)
    step = bench.learner.train_step(Length(1, 1))
    tf.function(step, autograph=False).get_concrete_function(bench.batches.element_spec)(
        next(iter(bench.batches))
    )
    moments = step.optimizer_variables()  # after one step, Adam's first moment is a tenth of the gradient
    assert tf.linalg.global_norm([a - b for a, b in zip(first, expected, strict=True)]) > 0.01
    for name, gradient in zip(bench.learner.parameters.trainable, expected, strict=True):
        np.testing.assert_allclose(10 * moments[f"m/{name}"], gradient, atol=2e-5)


def test_ema_keeps_and_scores_the_average_and_leaves_training_alone(run):
    common = "trainer.steps=4 trainer.checkpoint_every=1 trainer.keep_checkpoints=9"
    common += " optimizer.lr=0.02 schedule.warmup_steps=1"
    plain, averaged = Run(run(common).run), run(common, "method=ema", "method.ema.decay=0.3")
    mean = last_weights(run("trainer.steps=0"))
    for step in range(1, 5):
        decay, weights = min(0.3, (1 + step) / (10 + step)), plain.weights(step)
        mean = {name: decay * mean[name] + (1 - decay) * weights[name] for name in mean}
    assert largest_gap(mean, last_weights(averaged)) < 1e-6 < 1e-3 < largest_gap(mean, weights)
    assert run(f"mode=eval run={averaged.run}").eval["loss"] == pytest.approx(averaged.eval["loss"], abs=1e-6)
