"""A head, an optimizer and a schedule, written as docs/extending.md says to."""

import tensorflow as tf
import tf_keras

from experiments.extend import Dense


class FirstAndSum:
    def __init__(self, parameters, architecture, outputs):
        self.dense = Dense(parameters, "head/own", architecture.hidden_size, outputs)

    def __call__(self, encoder, packing, dropout):
        tokens = packing.by_feature(encoder(packing, dropout))
        total = tf.reduce_sum(tf.where(packing.feature_mask[:, :, None], tokens, 0.0), axis=1)
        return self.dense(dropout(tokens[:, 0] + total / 32, 0.1))


def sgd(settings, schedule):
    return tf_keras.optimizers.legacy.SGD(schedule, momentum=settings.beta1)


def halving(settings, peak_rate, length):
    return lambda step: peak_rate * 0.5 ** (tf.cast(step, tf.float32) / length.steps)
