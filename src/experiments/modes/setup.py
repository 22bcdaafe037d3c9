"""From a config to a task, its features and its model: the steps that the modes share."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from experiments.config.names import locate
from experiments.config.schema import Config
from experiments.core.console import log
from experiments.core.errors import UserError
from experiments.datasets.examples import Split
from experiments.devices import preflight, tpu
from experiments.features import summary
from experiments.features.features import Features
from experiments.runs.exported import open_run
from experiments.runs.folder import Run
from experiments.tasks import datasets, splits
from experiments.tasks.metric_choice import chosen_metric, with_users_metric
from experiments.tasks.protocols import AnyTask, FittedTask

if TYPE_CHECKING:
    from experiments.devices.cluster import Cluster
    from experiments.training.learner import Learner

CHECKED_EXAMPLES = 10_000


def make_task(config: Config, trained: Run | None = None) -> AnyTask:
    task: AnyTask = locate(config.task._target_, "task._target_")(config, trained)
    return task


def connect_if_it_can_fail(config: Config) -> "Cluster | None":
    """Missing devices are reported before any download. Otherwise TensorFlow can wait."""
    preflight.check(config)
    if tpu.is_wanted(config.strategy) or config.strategy.name == "gpu" or config.strategy.num_gpus:
        from experiments.devices.cluster import connect

        return connect(config)
    return None


def task_of_run(config: Config) -> AnyTask:
    return make_task(config, open_run(config.run) if config.run else None)


def load(task: AnyTask, found: Mapping[str, Split]) -> FittedTask:
    return with_users_metric(task.load(task.trained, found), task.config)


def prepare(task: AnyTask, fitted: FittedTask, found: Mapping[str, Split]) -> dict[str, Features]:
    prepared = datasets.prepare(task.reader, fitted.featurizer, found)
    summary.describe(prepared)
    return prepared


def prepare_training(
    task: AnyTask, found: Mapping[str, Split], samples: Mapping[str, Split] = {}, resumed: Run | None = None
) -> tuple[FittedTask, dict[str, Features]]:
    """What a run learnt from the data when it began stays, when it is `resumed`."""
    trainer = task.config.trainer
    fitted = with_users_metric(task.load(resumed, found) if resumed else task.fit(found), task.config)
    # A wrong name must not wait for the features.
    chosen_metric(fitted.scorer, trainer.metric, "eval" in found)
    if "eval" not in found and task.config.data.holdout and task.config.data.min_holdout:
        log.info("The rows are too few to spare any for validation, so all of them are trained on.")
    if trainer.patience and "eval" not in found and not trainer.metric:
        raise UserError("trainer.patience needs a validation set, or trainer.metric=train_loss.")
    prepared = prepare(task, fitted, {**found, **samples})
    prepared |= datasets.prepare(task.reader, fitted.featurizer, {} if samples else fitted.views)
    if trainer.eval_limit and "eval" in found and trainer.eval_limit < prepared["eval"].examples:
        subset = dataclasses.replace(found["eval"], limit=trainer.eval_limit)
        prepared |= datasets.prepare(task.reader, fitted.featurizer, {splits.SUBSET: subset})
    return fitted, prepared


def prepare_estimate(task: AnyTask, found: Mapping[str, Split]) -> tuple[FittedTask, dict[str, Features]]:
    """For `mode=check`, which prepares only a sample of a large split.

    Compiling for a TPU needs all of it.
    """
    sizes = {name: datasets.count(task.reader, split) for name, split in found.items()}
    large = [
        name
        for name, size in sizes.items()
        if size > 2 * CHECKED_EXAMPLES and not task.config.strategy.topology
    ]
    for name in large:
        log.info(
            f"{name} has {sizes[name]:,} examples. "
            f"Its other figures are estimated from {CHECKED_EXAMPLES:,} of them."
        )
    sampled = {name: dataclasses.replace(found[name], limit=CHECKED_EXAMPLES) for name in large}
    fitted, prepared = prepare_training(task, found, sampled)
    return fitted, prepared | {name: prepared[name].extrapolated(sizes[name]) for name in large}


def make_learner(config: Config, fitted: FittedTask, cluster: "Cluster | None" = None) -> "Learner":
    from experiments.devices.cluster import connect
    from experiments.training.learner import Learner, explained_faults

    with explained_faults(config):
        return Learner(config, fitted, cluster or connect(config))


def trained_learner(config: Config, fitted: FittedTask, cluster: "Cluster | None") -> "Learner":
    learner = make_learner(config, fitted, cluster)
    if learner.parameters.has_new_head:
        raise UserError(
            f"{fitted.model.source} has no trained head for this task, so its answers would be random.\n"
            "Pass run=FOLDER, or a fine-tuned model.source. trainer.epochs=0 evaluates it all the same."
        )
    return learner
