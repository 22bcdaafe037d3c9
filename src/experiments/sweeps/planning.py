"""Checks jobs before any trains, and says which are done and what the others will take."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from experiments.analysis.listing import size_text
from experiments.config.schema import Config
from experiments.core.console import printable
from experiments.devices import preflight
from experiments.features.features import Features
from experiments.models import location
from experiments.modes import setup
from experiments.modes.identification import locate_run
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.tasks import splits
from experiments.tasks.protocols import FittedTask
from experiments.training.intervals import Intervals, training_batches

FIXED_WORK = 2e9  # about what two cores train in the time that a job takes to begin and to end
OPTIMIZER_SLOTS = 2  # numbers that Adam keeps for each weight


@dataclass(frozen=True)
class Checked:
    config: Config
    identity: Identity
    run: Run
    is_done: bool
    inputs: Sequence[str]  # the paths of its data and its first weights


class Checker:
    """Prepares each set of features once, so that a mistake in the data is found before any job."""

    def __init__(self) -> None:
        self._prepared: dict[str, tuple[FittedTask, Mapping[str, Features]]] = {}
        self._sizes: dict[str, tuple[int, int]] = {}

    def locate(self, config: Config) -> Checked:
        preflight.check_storage(config)
        task = setup.make_task(config)
        located = locate_run(task, in_sweep=True)
        source = location.locate(config.model) if config.model.kind == "encoder" else config.model.source
        inputs = [*located.identity.files, *filter(None, [source, getattr(config.model, "vocab", None)])]
        return Checked(config, located.identity, located.run, located.is_complete, inputs)

    def prepare(self, config: Config) -> tuple[FittedTask, Mapping[str, Features]]:
        trainer = config.trainer
        key = repr(
            [
                config.task,
                config.data,
                config.model,
                config.tuning,
                trainer.trains,
                trainer.metric,
                trainer.patience,
            ]
        )
        if key not in self._prepared:
            task = setup.make_task(config)
            self._prepared[key] = setup.prepare_training(task, splits.for_training(task.reader))
        return self._prepared[key]

    def intervals(self, config: Config) -> Intervals:
        train = self.prepare(config)[1].get("train")
        return Intervals.of(config.trainer, training_batches(train, config).steps_per_epoch() if train else 1)

    def work(self, config: Config) -> float:
        """Roughly in proportion to a job's time: its tokens by the size of its layers, and a fixed part."""
        fitted, prepared = self.prepare(config)
        intervals = self.intervals(config)
        tokens = {name: float(each.lengths.sum()) for name, each in prepared.items()}
        epochs = (
            intervals.steps / training_batches(prepared["train"], config).steps_per_epoch()
            if "train" in tokens
            else 0
        )
        scored = tokens.get("eval", 0) * max(1, intervals.steps / intervals.eval_every) + tokens.get(
            "test", 0
        )
        sizes: Any = (
            fitted.serving.backbone.architecture
            if fitted.serving and fitted.serving.backbone
            else config.model
        )
        size = getattr(sizes, "layers", 1) * getattr(sizes, "hidden_size", 1) ** 2
        return FIXED_WORK + size * (epochs * tokens.get("train", 0) + scored / 3)

    def disk(self, config: Config) -> int:
        """The bytes of a run's weights and optimizer state, if its best checkpoint is not among its last."""
        from experiments.models.parameters import Parameters, count

        key = repr(
            [config.task, config.model, config.tuning, dataclasses.replace(config.data, train_limit=None)]
        )
        if key not in self._sizes:
            model = self.prepare(config)[0].model
            parameters = Parameters(
                model.initial_weights(), 0, config.tuning.method, config.tuning.freeze_layers
            )
            model.build(parameters)
            self._sizes[key] = count(parameters.trainable), count(parameters.frozen)
        trainable, frozen = self._sizes[key]
        intervals = self.intervals(config)
        saves = max(1, math.ceil(intervals.steps / min(intervals.eval_every, intervals.checkpoint_every)))
        return 4 * (
            frozen + trainable * (1 + OPTIMIZER_SLOTS) * min(saves, config.trainer.keep_checkpoints + 1)
        )


@dataclass(frozen=True)
class PlannedJob:
    name: str
    run: Run | None  # None where it is not known yet which run it will be
    config: Config | None  # None for one that is done


def as_text(jobs: Sequence[PlannedJob], checker: Checker) -> str:
    from tabulate import tabulate

    rows = []
    steps_left = disk = 0
    for job in jobs:
        result = job.run.read_if_sound("result.json") if job.run and job.run.exists() else {}
        if not job.config:
            rows.append((job.name, "done", f"{result['step']:,}", ""))
            continue
        steps = checker.intervals(job.config).steps
        steps_left += steps - result.get("step", 0)
        disk += checker.disk(job.config)
        status = f"{result['status']} at step {result['step']:,}" if result else "new"
        rows.append((job.name, status, f"{steps:,}", size_text(checker.disk(job.config))))
    done = sum(not job.config for job in jobs)
    total = (
        f"{len(jobs):,} jobs, of which {done:,} are done. The others have {steps_left:,} steps left, "
        f"and need at most {size_text(disk)} for their checkpoints."
    )
    return printable(f"{tabulate(rows, ('job', 'status', 'steps', 'disk'), disable_numparse=True)}\n{total}")
