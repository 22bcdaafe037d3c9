"""A finished run's task, examples and predictions, opened without TensorFlow."""

import dataclasses
from collections import Counter
from contextlib import suppress
from typing import Any

from experiments.config.names import locate
from experiments.core.errors import UserError
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.runs.result import HEAD_ESTIMATE
from experiments.tasks import datasets, splits
from experiments.tasks.metric_choice import with_users_metric
from experiments.tasks.protocols import AnyTask, Prediction, Scorer


def task_of(run: Run, cache_dir: str | None = None) -> AnyTask:
    config = run.config()
    config = dataclasses.replace(
        config,
        checkpoint="best",
        cache_dir=cache_dir,
        output_dir=".",
        data=dataclasses.replace(config.data, download=False),
    )
    task: AnyTask = locate(config.task._target_, "task._target_")(config, run)
    return task


def scorer_of(task: AnyTask) -> Scorer[Prediction]:
    return with_users_metric(task.load(task.trained), task.config).scorer


def examples_of(task: AnyTask, split: str) -> list[Any] | None:
    """None unless the files are still as the run read them."""
    assert task.trained
    name = "train" if split == HEAD_ESTIMATE else split
    with suppress(UserError, FileNotFoundError):
        found = splits.for_training(task.reader).get(name)
        if found and datasets.fingerprint(task.reader, found) == Identity.stored(task.trained).data.get(name):
            examples = list(datasets.usable_examples(task.reader, found))
            if split != HEAD_ESTIMATE:
                return examples
            # An estimate may be over a sample, or leave out the oldest rows.
            wanted = Counter(each["id"] for each in task.trained.predictions(split) or ())
            return (
                examples
                if len(examples) == wanted.total()
                else [each for each in examples if each.id in wanted]
            )
    return None
