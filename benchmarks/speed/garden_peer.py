"""Model Garden's encoder on a workload's features, padded to the limit. `... FEATURES.json PRECISION`

Its weights are random, which costs no time.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from official.modeling import performance
from official.nlp import optimization
from official.nlp.modeling import models, networks

from speed.turns import Stopwatch


def padded(features, work):
    tokens = np.zeros((len(features), work["max_length"]), np.int32)
    mask = np.zeros_like(tokens)
    for row, (ids, _) in enumerate(features):
        tokens[row, : len(ids)], mask[row, : len(ids)] = ids, 1
    inputs = {"input_word_ids": tokens, "input_mask": mask, "input_type_ids": np.zeros_like(tokens)}
    return tf.nest.map_structure(tf.constant, (inputs, np.array([targets for _, targets in features])))


def main(path, precision):
    work = json.loads(Path(path).read_text())
    performance.set_mixed_precision_policy(tf.as_dtype(precision))
    encoder = networks.BertEncoder(
        vocab_size=work["vocabulary"],
        hidden_size=work["hidden_size"],
        num_layers=work["layers"],
        num_attention_heads=work["heads"],
        inner_dim=work["intermediate_size"],
        dict_outputs=True,
    )
    model = models.BertSpanLabeler(encoder) if work["spans"] else models.BertClassifier(encoder, 2)
    optimizer = optimization.create_optimizer(5e-5, num_train_steps=10_000, num_warmup_steps=0)

    def loss(inputs, targets, training):
        heads = tf.nest.flatten(model(inputs, training=training))
        return sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(targets[:, column], tf.cast(logits, tf.float32))
            for column, logits in enumerate(heads)
        )

    @tf.function
    def train(inputs, targets):
        with tf.GradientTape() as tape:
            mean = tf.reduce_mean(loss(inputs, targets, training=True))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(mean, variables), variables, strict=True))
        return mean

    evaluate = tf.function(lambda inputs, targets: loss(inputs, targets, training=False))

    # Every padded batch costs the same, so a quarter of the lap stands for the whole.
    size, steps = work["batch"], max(1, len(work["train"]) // work["batch"] // 4)
    batches = {
        split: [padded(work[split][step * size : (step + 1) * size], work) for step in range(steps)]
        for split in ("train", "eval")
    }
    stopwatch = Stopwatch()
    while True:
        stopwatch.begin_lap()
        for batch in batches["train"]:
            train(*batch).numpy()
            stopwatch.end_step()
        for batch in batches["eval"]:
            evaluate(*batch).numpy()
        stopwatch.end_evaluation(*(steps * size / len(work[split]) for split in ("train", "eval")))


if __name__ == "__main__":
    main(*sys.argv[1:])
