"""Heads, methods and optimizers as a user of Keras would write them."""

import random
from dataclasses import dataclass

import numpy as np

from experiments.core.backend import keras, tf
from experiments.extend import Dense, Method

layers = keras.layers
GLOBALS = {}


class Head:
    def __init__(self, parameters, architecture, outputs):
        self.last = Dense(parameters, "head/last", architecture.hidden_size, outputs)
        self.make()

    def make(self): ...

    def __call__(self, encoder, packing, dropout):
        return self.last(self.hidden(encoder(packing, dropout, first_only=True), dropout))


class Residual(layers.Layer):
    def build(self, shape):
        self.inner = layers.Dense(shape[-1])
        self.noise = layers.GaussianNoise(0.1)

    def call(self, x):
        return x + self.inner(self.noise(x))


class Gate(tf.Module):
    gate = None

    def __call__(self, x):
        if self.gate is None:
            self.gate = tf.Variable(tf.random.normal(x.shape[-1:], 1.0, 0.1))
        return x * tf.cast(self.gate, x.dtype)


class Everything:
    def __init__(self, parameters, architecture, outputs):
        self.stack = keras.Sequential([layers.Dense(16, "tanh"), layers.Dropout(0.3)])
        self.more = [Residual(), {"norm": layers.LayerNormalization()}, Gate()]
        self.temperature = tf.Variable(1.0)
        self.shift = tf.Variable(np.random.normal(size=(1, outputs)).astype(np.float32))
        self.fixed = layers.Dense(16, trainable=False)
        self._classifier = layers.Dense(outputs)

    def __call__(self, encoder, packing, dropout):
        x = encoder(packing, dropout, first_only=True)
        x += self.stack(x) + self.fixed(x)
        logits = self._classifier(self.more[2](self.more[1]["norm"](self.more[0](x))))
        return tf.cast(logits, tf.float32) / self.temperature + self.shift


class Plain:
    def __init__(self, parameters, architecture, outputs):
        self.dense = layers.Dense(outputs)

    def __call__(self, encoder, packing, dropout):
        return self.dense(packing.mean(encoder(packing, dropout)))


class Normalized(Head):
    def make(self):
        self.norm = layers.BatchNormalization(momentum=0.5)

    def hidden(self, x, dropout):
        return self.norm(x)


class AlwaysTraining(Normalized):
    def hidden(self, x, dropout):
        return self.norm(x, training=True)


class Global(Head):
    def make(self):
        GLOBALS["layer"] = layers.Dense(16, name="stray")

    def hidden(self, x, dropout):
        return GLOBALS["layer"](x)


class Closure(Head):
    def make(self):
        shift = tf.Variable(tf.ones([16]), trainable=False, name="enclosed")
        self.hidden = lambda x, dropout: x + shift


class Noisy(Head):
    def hidden(self, x, dropout):
        return x + tf.random.normal(tf.shape(x)) if dropout.is_training else x


class NoisyInNumpy(Head):
    def hidden(self, x, dropout):
        return x + np.random.normal(size=16)


class NoisyInPython(Head):
    def hidden(self, x, dropout):
        return x * random.random()


@dataclass
class Projected(Method):
    rate: float = 0.0

    def __post_init__(self):
        self.guess = layers.Dense(1)
        self.project = keras.Sequential([layers.Dropout(self.rate), layers.Dense(4)])

    def loss(self, step, first):
        return tf.square(self.guess(first.vectors)[:, 0] - 1)

    def step_loss(self, step):
        real = tf.cast(step.is_real, tf.float32)[:, None]
        return tf.reduce_sum(tf.square(tf.reduce_sum(self.project(step.vectors) * real, 0) / 8 - 1))


@dataclass
class NoisyGradients(Method):
    def gradients(self, update, gradients):
        return {name: value + tf.random.normal(value.shape) for name, value in gradients.items()}


def new_sgd(settings, schedule):
    return keras.optimizers.SGD(schedule)
