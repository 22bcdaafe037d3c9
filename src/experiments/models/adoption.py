"""Finds the Keras layers, modules and variables in a user's object, and makes them parameters of the run.

A variable is named after the attributes that lead to it, which are the same in every process.
"""

import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from experiments.core.backend import Variable, keras, tf
from experiments.core.console import log
from experiments.core.errors import UserError, listing
from experiments.features.layout import Layout
from experiments.features.pipeline import Batch, from_padded
from experiments.kernels import keras_internals
from experiments.kernels.recording import key_of
from experiments.models.parameters import Parameters, Role, values

Holdings = dict[str, tf.Module | Variable]
NOT_SEARCHED = (str, int, float, type, types.ModuleType, types.FunctionType, tf.Tensor, Parameters)


def adopt_from(
    owner: object, prefix: str, parameters: Parameters, rehearsals: Iterable[Callable[[], object]]
) -> None:
    """The variables' names start with `prefix`.

    Layers make their variables when they are first called. Each rehearsal calls the owner on made-up input,
    and is run only if a layer may still have to.
    """
    holdings = _holdings(owner, prefix, parameters)
    for number, rehearse in enumerate(rehearsals):
        # Unlike a Keras layer, a plain module does not say whether it has been built.
        modules = [held for held in holdings.values() if isinstance(held, tf.Module)]
        if not all(getattr(module, "built", number > 0) for module in modules):
            state = values(parameters.state)
            with keras_internals.seeded(parameters.seed, f"{prefix} {number}"), keras_internals.in_float32():
                rehearse()
            parameters.assign(state)
            holdings = _holdings(owner, prefix, parameters)
    layers = {name: held for name, held in holdings.items() if isinstance(held, keras.layers.Layer)}
    built = [layer for layer in layers.values() if layer.built]
    untrained = {key_of(variable) for layer in built for variable in layer.non_trainable_weights}
    for name, held in holdings.items():
        if isinstance(held, tf.Variable):
            _adopt(name, held, parameters, trains=held.trainable and key_of(held) not in untrained)
    if penalized := [name for name, layer in layers.items() if layer.losses]:
        log.warning(
            f"The regularizers and added losses of {listing(penalized)} count only if your own loss adds "
            "them. optimizer.weight_decay and optimizer.l2 apply without that."
        )


def _adopt(name: str, variable: Variable, parameters: Parameters, trains: bool) -> None:
    value = np.asarray(keras_internals.unwrapped(variable).read_value())
    if value.dtype not in (np.float32, np.int64):
        raise UserError(f"The variable {name} is {value.dtype}. A run stores only float32 and int64.")
    leaf = name.rpartition("/")[2].rpartition("_")[2]  # an LSTM has a `recurrent_kernel`
    role = Role.of(leaf)
    is_scale = role == Role.EMBEDDING and value.ndim < 2  # such as a temperature, which must not decay
    parameters.adopt(name, variable, lambda *_: value, Role.NORM if is_scale else role, trains)


def _holdings(owner: object, prefix: str, parameters: Parameters) -> Holdings:
    """The modules and variables that are not yet parameters, by name. Keras layers follow the step."""
    known, seen = set(map(key_of, parameters.variables.values())), dict[int, object]()
    holdings: Holdings = {}

    def search(held: Any, name: str) -> None:
        if isinstance(held, NOT_SEARCHED) or id(held) in seen:
            return
        seen[id(held)] = held  # which keeps its id from being used again
        if isinstance(held, tf.Variable | tf.Module):
            if not _is_among(held, known):
                while name in holdings:  # the attributes `_x` and `x`
                    name = name.replace(prefix, f"{prefix}_", 1)
                holdings[name] = held
            if held is not owner and name not in holdings:
                return
        elif any(kind.__module__.startswith("keras.src.layers") for kind in type(held).__mro__):
            raise UserError(f"{name} is a layer of Keras 3. Take it from tf_keras.layers, which is Keras 2.")
        for key, child in _children(held):
            # A head's weights are named as if it were the model, whose attributes are not the user's.
            search(child, name if held is owner and key == "_head" else f"{name}/{str(key).lstrip('_')}")

    search(owner, prefix)
    for name, held in holdings.items():
        if isinstance(held, keras.layers.Layer):
            keras_internals.follow_step(held, name)
    return holdings


def _is_among(held: tf.Module | Variable, known: set[int]) -> bool:
    """A built layer is if all of its variables are, as when a task has adopted them by hand."""
    if isinstance(held, tf.Variable):
        return key_of(held) in known
    variables = held.variables if isinstance(held, keras.layers.Layer) and held.built else ()
    return bool(variables) and known.issuperset(map(key_of, variables))


def _children(held: Any) -> Iterator[tuple[object, object]]:
    if isinstance(held, tf.Module):
        yield from tf.train.TrackableView.children(held).items()
    elif isinstance(held, Mapping):
        yield from held.items()
    elif isinstance(held, list | tuple):
        yield from enumerate(held)
    elif not isinstance(held, tf.Variable):
        yield from getattr(held, "__dict__", {}).items()


def made_up_batch(layout: Layout) -> Batch:
    """One part with two short features, whose fields are all zero."""
    ones = tf.ones([2, 4], tf.int32)
    rows = from_padded(ones, ones, 0 * ones)
    batch = {"weights": tf.fill([2], 0.5), "seed": tf.constant(0)}
    for sequence in layout.sequences:
        batch |= {sequence.removesuffix("tokens") + name: tensor for name, tensor in rows.items()}
    for field in layout.fields:
        batch[field.name] = tf.zeros(ones.shape if field.per_token else [2, field.size], field.dtype)
    return batch


def refuse_batch_statistics(parameters: Parameters) -> None:
    """For a step that is split or padded, whose statistics would be those of one part and its filler."""
    on_read = tf.VariableSynchronization.ON_READ
    if names := [name for name, variable in parameters.state.items() if variable.synchronization == on_read]:
        raise UserError(
            f"{listing(names)} are statistics of a batch, which would be wrong with several replicas, "
            "trainer.accumulate or XLA. Use LayerNormalization in place of BatchNormalization."
        )


def lacking_weights(run: str, names: Iterable[str]) -> UserError:
    return UserError(
        f"{run} lacks the weights {listing(names)}, so its answers would be random. Either the code has "
        "changed, or the run is from a release that neither trained nor saved Keras layers and variables. "
        "Train it again with fresh=true."
    )
