"""Variants of examples/capitals that break the contract on purpose."""

import dataclasses
import hashlib
import random

import numpy as np
from capitals_model import Tagger
from capitals_task import Capitals, Marks, Words

from experiments import extend
from experiments.core.backend import keras, tf
from experiments.tasks.file_formats import json_lines

UNSAVED_BIAS = random.SystemRandom().uniform(1, 1000)


class MarksWithLogits(Marks):
    metrics = (extend.Metric.mean("words", lambda line: np.equal(line["capitals"], line["gold"]).mean()),)

    def decode(self, metadata, outputs):
        logits = outputs[0]["logits"][metadata["places"]]
        return super().decode(metadata, outputs) | {"logits": logits.tolist()}


class Sound(Capitals):
    Model, Featurizer, Scorer = Tagger, Words, MarksWithLogits

    def fit(self, splits):
        length = self.settings.max_length
        model = self.model_builder(lambda weights: self.Model(weights, self.build_encoder(weights), length))
        words = self.Featurizer(self.backbone.tokenizer, length)
        return dataclasses.replace(super().fit(splits), featurizer=words, model=model, scorer=self.Scorer())


class Impure(Sound):
    class Model(Tagger):
        def logits(self, packing, dropout):
            logits = super().logits(packing, dropout)
            if dropout.is_training:  # noise that no seed decides, from an operation that calls Python
                noise = tf.numpy_function(lambda: random.SystemRandom().random(), [], tf.float64)
                return logits + tf.cast(tf.reshape(noise, []), tf.float32)
            return logits + UNSAVED_BIAS


class Centred(Sound):
    class Model(Tagger):
        def logits(self, packing, dropout):
            logits = super().logits(packing, dropout)
            return logits - tf.reduce_mean(logits)  # over the whole part, as batch normalization does


class Dropping(Sound):
    """It keeps every promise, and so does the next."""

    class Model(Tagger):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.noise = self.make_noise(0.3)

        make_noise = keras.layers.Dropout

        def logits(self, packing, dropout):
            return self.noise(super().logits(packing, dropout))


class Noisy(Sound):
    class Model(Dropping.Model):
        make_noise = keras.layers.GaussianNoise


class Marked(Sound):
    """It has a gold column, and its featurizer gives every row a target."""

    class Lines(extend.Reader):
        gold_columns = ("label",)

    @property
    def reader(self):
        return self.Lines(self.config)


class Careless(Sound):
    class Lines(extend.Reader):
        def read(self, split):
            for row in super().read(split):  # files are cleaned, and other inputs are not
                yield row._replace(cells=row.cells | {"text": row.cells["text"].replace(".", "")})

        def example(self, row):
            return row

        def describe(self, example):
            facts = super().describe(example)  # a checksum tells letter cases apart
            return facts._replace(texts=[*facts.texts, hashlib.sha1(facts.texts[0].encode()).hexdigest()])

    class Featurizer(Words):
        def featurize(self, examples, split):
            by_id = {row.cells["id"]: row for row in examples}
            return super().featurize([by_id[row.cells["id"]] for row in examples], split)

    @property
    def reader(self):
        return self.Lines(self.config)


class Flattering(Sound):
    class Scorer(MarksWithLogits):
        def file_formats(self, split, scores, with_gold):
            """What is written is not what was scored."""
            return {f"{split}.jsonl": json_lines(lambda line: line | {"capitals": line["gold"]})}
