"""An exponential moving average of the weights, which is what gets evaluated and kept."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from experiments.extend import Method, Tensors, Update, tf


@dataclass
class Ema(Method):
    decay: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """The share of the average that a step keeps. Early steps keep less, as in TensorFlow's own average."""

    def initial_state(self, weights: Tensors) -> Tensors:
        return weights

    def next_state(self, update: Update) -> Tensors:
        updates = tf.cast(update.number + 1, tf.float32)
        decay = tf.minimum(self.decay, (1 + updates) / (10 + updates))
        return {
            name: decay * mean + (1 - decay) * update.weights[name] for name, mean in update.state.items()
        }

    def evaluated_weights(self, state: Tensors, weights: Tensors) -> Tensors:
        return state


METHOD = Ema
