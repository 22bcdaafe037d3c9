"""Runs a model over prepared features, and has the task decode and score them example by example."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.backend import as_written, tf
from experiments.config import TrainerConfig
from experiments.console import Progress
from experiments.data import pipeline
from experiments.data.features import Features
from experiments.data.plan import Batching, Plan
from experiments.errors import RunFailed
from experiments.tasks.base import Model, Prediction, Scores, Task
from experiments.training.strategies import Cluster


@dataclass(frozen=True)
class Evaluation:
    predictions: list[Prediction]  # one for each example, in order
    labelled: list[Prediction]
    scores: Scores  # of the labelled ones; empty if there are none
    losses: np.ndarray  # [labelled, 2]: each one's summed loss, and the number of terms in it


def evaluation_plan(
    task: Task[Any], features: Features, trainer: TrainerConfig, replicas: int, static: bool
) -> Plan:
    size = trainer.eval_batch_size or math.ceil(trainer.batch_size / trainer.accumulate)
    batching = Batching(features, size, two_sided=task.two_sided)
    return Plan.of(batching, range(batching.steps_per_epoch()), replicas, static=static)


@as_written
def evaluation_step(model: Model, batch: pipeline.Batch) -> dict[str, Any]:
    part = {name: tensor[0] for name, tensor in batch.items()}
    return model.outputs(part) | {"is_real": tf.cast(part["weights"] > 0, tf.int32)}


class Evaluator:
    def __init__(self, task: Task[Any], model: Model, cluster: Cluster, trainer: TrainerConfig) -> None:
        self._task, self._cluster, self._trainer = task, cluster, trainer
        self._input: tuple[Plan, Any] | None = None  # the last one: making it takes a third of a second
        strategy = cluster.strategy

        @as_written
        def step(batch: pipeline.Batch) -> dict[str, Any]:
            return evaluation_step(model, batch)

        compiled = tf.function(step, jit_compile=True) if cluster.static and cluster.device != "TPU" else step

        @as_written
        def next_outputs(iterator: Any) -> dict[str, Any]:
            # Handed the compiled function itself, a strategy would compile all replicas as one.
            outputs = strategy.run(lambda batch: compiled(batch), args=(next(iterator),))
            if cluster.replicas == 1:
                return outputs
            return {name: strategy.gather(parts, axis=0) for name, parts in outputs.items()}

        self._next_outputs = next_outputs if trainer.eager else tf.function(next_outputs)

    def __call__(
        self, features: Features, title: str, may_stop: Callable[[], None] = lambda: None
    ) -> Evaluation:
        """`may_stop` is called between batches, and raises to abandon the evaluation."""
        predictions, labelled, losses = [], [], []
        with Progress(title, "examples", features.examples) as progress:
            outputs = self._outputs(features, may_stop)
            for count, is_labelled, note in features.notes():
                own = [next(outputs) for _ in range(count)]
                predictions.append(self._task.decode(note, own))
                if is_labelled:
                    labelled.append(predictions[-1])
                    losses.append(
                        [sum(float(each["loss"]) for each in own), sum(each["terms"] for each in own)]
                    )
                progress.advance(1)
        table = np.array(losses, float).reshape(-1, 2)
        scores: Scores = {}
        if labelled:
            total, terms = table.sum(axis=0).tolist()
            scores = {"examples": len(labelled), "loss": total / max(terms, 1), **self._task.score(labelled)}
        return Evaluation(predictions, labelled, scores, table)

    def _outputs(self, features: Features, may_stop: Callable[[], None]) -> Iterator[dict[str, Any]]:
        """Each feature's outputs in turn. Only one batch's are held at a time."""
        if self._input is None or self._input[0].batching.features is not features:
            cluster = self._cluster
            plan = evaluation_plan(self._task, features, self._trainer, cluster.replicas, cluster.static)
            self._input = plan, pipeline.distributed(plan, cluster.strategy)
        plan, iterator = self._input[0], iter(self._input[1])
        terms = iter(plan.batching.loss_counts.tolist())
        for steps_left in reversed(range(len(plan.step_sizes))):
            may_stop()
            batch = {name: tensor.numpy() for name, tensor in self._next_outputs(iterator).items()}
            if not steps_left:
                # Waits for the prefetching thread to end: TensorFlow crashes if it is dropped at work.
                next(iterator, None)
            real = np.flatnonzero(batch.pop("is_real"))
            if not all(np.isfinite(values[real]).all() for values in batch.values()):
                raise RunFailed(
                    "The model's outputs are not finite. Lower optimizer.lr, "
                    "or use trainer.precision=float32."
                )
            for index in real:
                yield {name: values[index] for name, values in batch.items()} | {"terms": next(terms)}
