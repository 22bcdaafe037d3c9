"""From a config to its task, and from a run to the parts that it fitted."""

from collections.abc import Mapping

from experiments.config.names import locate
from experiments.config.schema import Config
from experiments.datasets.examples import Split
from experiments.runs.exported import open_run
from experiments.runs.folder import Run
from experiments.tasks.metric_choice import with_users_metric
from experiments.tasks.protocols import AnyTask, FittedTask


def make_task(config: Config, trained: Run | None = None) -> AnyTask:
    task: AnyTask = locate(config.task._target_, "task._target_")(config, trained)
    return task


def task_of_run(config: Config) -> AnyTask:
    return make_task(config, open_run(config.run) if config.run else None)


def load(task: AnyTask, splits: Mapping[str, Split] = {}) -> FittedTask:
    return with_users_metric(task.load(task.trained, splits), task.config)
