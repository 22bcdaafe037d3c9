"""The training step, written once for both loops and every strategy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments.config.schema import Config
from experiments.core.backend import Tensor, Variable, no_autograph, tf
from experiments.core.errors import UserError, listing
from experiments.devices.cluster import Cluster
from experiments.features.pipeline import Batch
from experiments.kernels import onednn
from experiments.kernels.dropout import Dropout
from experiments.models.parameters import Parameters, Role
from experiments.tasks.protocols import Model
from experiments.training import rates
from experiments.training.optimizers import make_optimizer
from experiments.training.rates import RateTable
from experiments.training.schedules import Length

# isort: split
from official.modeling import performance

DRAWS_PER_PART = 1024  # each forward pass gets so many seeds for its dropout masks


class TrainStep:
    """Call it in a replica's context.

    What it does depends on the batch, with its seed, and the step's number.
    """

    def __init__(
        self, model: Model, parameters: Parameters, config: Config, length: Length, cluster: Cluster
    ) -> None:
        self._model, self._config, self._static = model, config, cluster.static
        self._variables = parameters.trainable
        self._penalized = parameters.with_role(Role.KERNEL, Role.BIAS)
        self._scales_loss = cluster.precision == "float16"
        self._keeps_slices = cluster.device == "CPU" and not cluster.static
        self.schedule = rates.schedule_of(config, length)
        self._rates = None if cluster.static or length.steps > rates.MAX_STEPS else RateTable(length.steps)
        if self._rates:
            self._rates.fill(self.schedule, length.steps)
        self._inner = make_optimizer(config.optimizer, self._rates or self.schedule, parameters)
        self.loop: Any = None  # that has been traced around it
        self._inner._create_all_weights(list(self._variables.values()))  # so that a checkpoint can fill them
        self.optimizer = performance.configure_optimizer(self._inner, use_float16=self._scales_loss)
        self._names = [*model.logged, "gradient_norm"]
        self._totals = _local_variable(tf.zeros(len(self._names)))
        self._first_bad_step = _local_variable(tf.constant(0, tf.int64))  # GPUs hold no int32 variables
        # Only this part is compiled: collectives do not compile everywhere. A TPU compiles the whole.
        compiles = cluster.static and cluster.device != "TPU"
        self._gradients = tf.function(self.gradients, jit_compile=True) if compiles else self.gradients

    def restarted(self, config: Config, length: Length) -> bool:
        """Starts over with other rates. False if those are constants of its graph, or too many."""
        if not self._rates or length.steps > self._rates.size or self._scales_loss:
            return False
        self.schedule = rates.schedule_of(config, length)
        self._rates.fill(self.schedule, length.steps)
        for variable in (*self.optimizer_variables().values(), self._totals, self._first_bad_step):
            variable.assign(tf.zeros(variable.shape, variable.dtype))
        return True

    @no_autograph
    def __call__(self, batch: Batch) -> None:
        context = tf.distribute.get_replica_context()
        step = self._inner.iterations + 1
        scale = self.optimizer.loss_scale if self._scales_loss else None
        figures, gradients = self._gradients(batch, context.replica_id_in_sync_group, scale)
        if context.num_replicas_in_sync > 1:
            figures, *gradients = context.all_reduce("SUM", [figures, *map(tf.convert_to_tensor, gradients)])
        if self._config.optimizer.l2:
            figures, gradients = self._with_penalty(figures, gradients)
        norm, gradients = self._clipped(gradients)
        self.optimizer.apply_gradients(
            zip(gradients, self._variables.values(), strict=True), experimental_aggregate_gradients=False
        )
        if self._scales_loss:  # an overflow is expected now and then: that step is skipped
            norm = tf.where(tf.math.is_finite(norm), norm, 0.0)
        self._totals.assign_add(tf.concat([figures, [norm]], axis=0))
        is_first_bad = ~tf.math.is_finite(figures[0] + norm) & (self._first_bad_step == 0)
        self._first_bad_step.assign_add(step * tf.cast(is_first_bad, tf.int64))

    @no_autograph
    def gradients(
        self, batch: Batch, replica: Tensor, scale: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """This replica's share of the step's logged figures, the loss first, and of its gradients."""
        parts = self._config.trainer.accumulate
        variables = list(self._variables.values())

        def of_part(index: Tensor) -> tuple[Tensor, list[Tensor]]:
            part = {name: tensor[index] for name, tensor in batch.items()}
            draws = (tf.cast(replica, tf.int32) * parts + index) * DRAWS_PER_PART
            seed = tf.stack([part["seed"], draws])
            with tf.GradientTape() as tape, onednn.in_step():
                values = self._model.losses(part, Dropout(seed, pooled=not self._static))
                figures = [tf.reduce_sum(values[name] * part["weights"]) for name in self._model.logged]
                loss = figures[0] if scale is None else figures[0] * scale
            gradients = tape.gradient(loss, variables)
            if unconnected := [
                name for name, each in zip(self._variables, gradients, strict=True) if each is None
            ]:
                raise UserError(
                    f"The loss does not depend on the trainable weights {listing(unconnected)}, "
                    "so they would never learn. Use them in the model, or do not create them."
                )
            if scale is not None:
                gradients = [_scaled(gradient, 1 / scale) for gradient in gradients]
            return tf.stack(figures), gradients

        if parts == 1:
            return of_part(0)

        def add_part(
            index: Tensor, figures: Tensor, gradients: list[Tensor]
        ) -> tuple[Tensor, Tensor, list[Tensor]]:
            with tf.control_dependencies(gradients):  # one part's activations at a time
                more_figures, more = of_part(tf.identity(index))
            return index + 1, figures + more_figures, list(map(tf.add, gradients, more))

        nothing = 0, tf.zeros(len(self._model.logged)), [tf.zeros(variable.shape) for variable in variables]
        return tf.while_loop(lambda index, *_: index < parts, add_part, nothing, parallel_iterations=1)[1:]

    def _with_penalty(self, figures: Tensor, gradients: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        factor, penalty, penalized = self._config.optimizer.l2, 0.0, []
        for (name, variable), gradient in zip(self._variables.items(), gradients, strict=True):
            if name in self._penalized:
                penalty += 2 * factor * tf.nn.l2_loss(variable)
                gradient += 2 * factor * variable
            penalized.append(gradient)
        return figures + tf.one_hot(0, len(self._model.logged)) * penalty, penalized

    def _clipped(self, gradients: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """On a CPU an embedding's gradient is clipped while it is still sparse, which is far less work."""
        gradients = list(map(_without_repeats if self._keeps_slices else tf.convert_to_tensor, gradients))
        norm = tf.linalg.global_norm(gradients)
        if limit := self._config.optimizer.clip_norm:
            gradients = [_scaled(gradient, limit / tf.maximum(norm, limit)) for gradient in gradients]
        return norm, list(map(tf.convert_to_tensor, gradients))

    def take_totals(self) -> tuple[dict[str, float], int]:
        """The logged figures summed since the last call, and the first step that was not finite, or 0."""
        totals = self._totals.numpy().tolist()
        self._totals.assign(np.zeros(len(totals), np.float32))
        return dict(zip(self._names, totals, strict=True)), int(self._first_bad_step.numpy())

    def optimizer_variables(self) -> dict[str, Variable]:
        state = {"iterations": self._inner.iterations}
        for slot in self._inner.get_slot_names():
            state |= {f"{slot}/{name}": self._inner.get_slot(v, slot) for name, v in self._variables.items()}
        if self._scales_loss:
            scaler = self.optimizer._loss_scale
            state |= {"loss_scale/scale": scaler.current_loss_scale, "loss_scale/good_steps": scaler.counter}
        return state

    def restore_optimizer(self, stored: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.optimizer_variables().items():
            if name in stored or not name.startswith("loss_scale/"):  # the precision may have changed
                variable.assign(stored[name])


def _local_variable(value: Tensor) -> Variable:
    """Every replica keeps its own copy, and they all agree, so reading one needs no communication."""
    return tf.Variable(
        value,
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )


def _scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(gradient.values * factor, gradient.indices, gradient.dense_shape)
    return gradient * factor


def _without_repeats(gradient: Tensor) -> Tensor:
    """A norm over slices is right only if no row occurs twice."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, places = tf.unique(gradient.indices)
    summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
    return tf.IndexedSlices(summed, rows, gradient.dense_shape)
