"""Makes a user's Keras layers behave as ours do, by means of TensorFlow's and Keras's private API."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from experiments.core.backend import Tensor, Variable, keras, tf
from experiments.core.errors import UserError
from experiments.kernels.dropout import current_dropout

# isort: split
from tensorflow.python.eager import context
from tf_keras.src import backend
from tf_keras.src.engine.base_layer_utils import call_context


def unwrapped(variable: Variable) -> Variable:
    """Without the wrapper that casts it under mixed precision."""
    return getattr(variable, "_variable", variable)


def rename(variable: Variable, name: str) -> None:
    """Names its copies as a strategy would have."""
    for replica, copy in enumerate(getattr(unwrapped(variable), "values", [unwrapped(variable)])):
        copy._handle_name = f"{name}/replica_{replica}:0" if replica else f"{name}:0"


@contextmanager
def seeded(seed: int, name: str) -> Iterator[None]:
    """Within it, the global generators of Python, NumPy, TensorFlow and Keras follow from these two."""
    eager, for_keras = context.context(), backend._SEED_GENERATOR
    of_python, of_numpy = random.getstate(), np.random.get_state()
    others = eager._seed, getattr(eager, "_rng", None), getattr(for_keras, "generator", None)
    keras.utils.set_random_seed(zlib.crc32(f"{seed} {name}".encode()) % 2**31)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        eager._seed, eager._rng, for_keras.generator = others


@contextmanager
def in_float32() -> Iterator[None]:
    """For the layers that are made within."""
    policy = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy("float32")
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(policy)


class StepGenerator(backend.RandomGenerator):
    """Takes its seeds from the current dropout, where Keras's own has a hidden state."""

    def __init__(self, layer: str) -> None:
        super().__init__(seed=0, rng_type="stateless")
        self._layer = layer

    def make_seed_for_stateless_op(self) -> Tensor:
        # A `Sequential` calls its layers once more whenever it meets a new shape, which must use up no seed.
        if getattr(tf.compat.v1.get_default_graph(), "name", "").endswith("_scratch_graph"):
            return tf.constant([0, 0])
        if not current_dropout().is_training:
            raise UserError(
                f"{self._layer} is random where no step's seed reaches it, as in evaluation. "
                "Call it without `training=True`: it is told when it trains."
            )
        return current_dropout().next_seed()


def follow_step(layer: keras.layers.Layer, name: str) -> None:
    """The layer then trains when the current dropout does, and draws its random numbers from that.

    Under mixed precision it computes in float32, since a CPU would sum its bias's gradient in bfloat16.
    Like our own layers, it returns the type that it was given.
    """
    if hasattr(layer, "follows_step"):
        return
    if hasattr(layer, "_random_generator"):
        object.__setattr__(layer, "_random_generator", StepGenerator(name))
    kind, is_mixed = type(layer), layer.compute_dtype in ("bfloat16", "float16")
    if is_mixed:
        layer._set_dtype_policy("float32")

    def call(self: keras.layers.Layer, *arguments: Any, **named: Any) -> Any:
        state = call_context()._state
        outer = state["training"]
        state["training"] = current_dropout().is_training if outer is None else outer
        try:
            outputs = kind.__call__(self, *arguments, **named)
        finally:
            state["training"] = outer
        given = next(filter(_is_float, tf.nest.flatten([arguments, named])), None)
        if not is_mixed or given is None:
            return outputs
        return tf.nest.map_structure(lambda x: tf.cast(x, given.dtype) if _is_float(x) else x, outputs)

    members = {"__call__": call, "__module__": kind.__module__, "follows_step": True}
    object.__setattr__(layer, "__class__", type(kind.__name__, (kind,), members))


def _is_float(value: object) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating
