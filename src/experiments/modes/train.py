"""`mode=train`: finds the run that a command means, and trains what it lacks."""

import dataclasses
from collections.abc import Callable

from experiments.config.schema import Config
from experiments.core.console import log
from experiments.core.errors import DamagedFile
from experiments.core.lease import Lease
from experiments.devices import preflight
from experiments.modes import closing_lines, export
from experiments.modes.identification import held_out_by_row, identities_for, warn_of_changes_since
from experiments.modes.result import Result
from experiments.modes.run_length import no_shorter_than_run
from experiments.modes.setup import (
    connect_if_it_can_fail,
    make_task,
    prepare_training,
)
from experiments.runs.folder import Run
from experiments.runs.identity import Identity
from experiments.runs.log_file import LogFile
from experiments.runs.lookup import find_run, is_complete
from experiments.tasks import splits


def train(
    config: Config, *, in_sweep: bool = False, on_located: Callable[[Run], None] = lambda _: None
) -> Result:
    with LogFile() as log_file:
        config = no_shorter_than_run(config)
        cluster, task = connect_if_it_can_fail(config), make_task(config)
        found = splits.for_training(task.reader)
        identities = identities_for(task, found)
        run = find_run(config, identities, in_sweep=in_sweep)
        on_located(run)
        if run.exists() and Identity.stored(run).partition != identities[0].partition:
            log.info("This run was made by an earlier release, and keeps the rows that it held out.")
            config = held_out_by_row(config)
            task = make_task(config)
            identities = identities_for(task, found)
        if config.like:
            warn_of_changes_since(Run(config.like), config, identities)
        is_chief = preflight.is_chief(config.strategy)
        if is_complete(run, identities) and _has_sound_records(run):
            closing_lines.log_repeated(run, identities[0].code)
        else:
            run.refuse_if_cleaned()
            if is_chief:
                Lease(run.path).wait_or_refuse()
            fitted, prepared = prepare_training(task, found, resumed=run if run.exists() else None)
            if config.export:
                from experiments.export.publishing import checked_serving

                checked_serving(config, fitted)
            from experiments.modes import learners
            from experiments.modes.stages import run_stages

            learner = learners.for_training(config, fitted, prepared, run, identities[0], cluster, in_sweep)
            run = Run(learner.cluster.from_chief(run.path))
            run_stages(learner, prepared, found, run, identities[0], log_file)
        if not is_chief:
            return Result(run.path, details={"run": run.path})
        closing_lines.log_result(run)
    if config.export:
        # Where `checkpoint` chose the weights to start from, it does not also choose those to export.
        chose_source = (
            config.checkpoint == config.model.checkpoint and Run(config.model.source or "").exists()
        )
        export.export(
            dataclasses.replace(
                config, run=run.path, checkpoint="best" if chose_source else config.checkpoint, split=None
            )
        )
    result = run.result()
    return Result(run.path, result.get("eval", {}), result.get("test", {}), {**result, "run": run.path})


def _has_sound_records(run: Run) -> bool:
    """If not, it is opened as if unfinished, which trains nothing and writes them again."""
    try:
        run.config()
        for name in ("environment.json", "history.json"):
            run.read(name)
    except DamagedFile:
        return False
    return True
