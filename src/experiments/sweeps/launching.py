"""What a grid and a search share: checking jobs, handing them to Hydra's launcher, and the closing table."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import psutil
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from experiments.analysis import comparison, reports
from experiments.commands import composition
from experiments.commands.overrides import as_typed
from experiments.config.schema import Config
from experiments.core.console import log
from experiments.core.errors import Interrupted, RunFailed, UserError
from experiments.devices import pci
from experiments.runs.folder import Run
from experiments.sweeps import jobs, origin, progress, workers
from experiments.sweeps.jobs import Outcome
from experiments.sweeps.planning import Checked, Checker
from experiments.sweeps.workers import WORKER_MODULE

SECONDS_TO_SAVE = 120
MAX_JOBS = 5000  # in one grid or study


class JobsFailed(RunFailed):
    """The others have run, and Python's callers still get their table."""

    def __init__(self, message: str, outcomes: Sequence[Outcome]) -> None:
        super().__init__(message)
        self.outcomes = outcomes


def refuse_too_many(jobs: int, what: str) -> None:
    if jobs > MAX_JOBS:
        raise UserError(f"{what} makes {jobs:,} jobs, which is more than the limit of {MAX_JOBS:,}.")


class Launching:
    def __init__(
        self, hydra_context: HydraContext, task_function: TaskFunction, composed: DictConfig
    ) -> None:
        origin.announce()
        self._loader, self._composed = hydra_context.config_loader, composed
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=composed
        )
        self._launched = 0
        self._work: list[float] = []  # of those
        self._folder = composed.hydra.sweep.dir
        self._is_basic = type(self._launcher).__name__ == "BasicLauncher"  # whose jobs we wait for ourselves
        self.checker = Checker()
        jobs.interrupted.clear()

    def parse(self, arguments: Sequence[str]) -> list[Override]:
        return OverridesParser.create(config_loader=self._loader).parse_overrides(list(arguments))

    def config(self, overrides: Sequence[str]) -> Config:
        """Raises what the job would, about its settings."""
        composed = self._loader.load_sweep_config(self._composed, list(overrides))
        return composition.to_config(composed, composed.hydra)

    def check(self, config: Config) -> Checked:
        if not (job := self.checker.locate(config)).is_done:
            if self._is_basic and not pci.has_tpu():  # whose variables are read at the import
                workers.warm_up()
            self.checker.prepare(config)
        return job

    def launch(self, batch: Sequence[Sequence[str]], work: Sequence[float]) -> list[Outcome]:
        """`work` has a measure of each job, and then of each that a later batch is expected to have."""
        progress.plan(self._folder, [*self._work, *work])
        self._work += work[: len(batch)]
        with nullcontext() if self._is_basic else _stopping_jobs_first():
            returns = self._launcher.launch(batch, initial_job_idx=self._launched)
        self._launched += len(batch)
        outcomes = []
        for overrides, returned in zip(batch, returns, strict=True):
            try:
                outcomes.append(Outcome(**returned.return_value))
            except Exception as error:  # whatever the launcher's own process raised
                outcomes.append(Outcome(as_typed(overrides), RunFailed.exit_status, message=str(error)))
        return outcomes


@contextmanager
def _stopping_jobs_first() -> Iterator[None]:
    """A launcher that hears of Ctrl-C may kill its jobs at once, so it hears only after they have saved."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second one does not wait
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _stop_descendants()
        raise KeyboardInterrupt

    heeded = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    except KeyboardInterrupt:
        _stop_descendants()  # any that the launcher has started meanwhile
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop_descendants() -> None:
    """Some launchers start processes that a terminal's Ctrl-C does not reach. Jobs get time to save."""
    processes = psutil.Process().children(recursive=True)
    working = []
    for process in processes:
        with suppress(psutil.Error):
            if WORKER_MODULE in process.cmdline():
                process.terminate()
                working.append(process)
    launchers = set(processes) - set(working)
    for process in launchers:  # or they would start the next job, and killing them would alarm their launcher
        with suppress(psutil.Error):
            process.suspend()
    deadline = time.monotonic() + SECONDS_TO_SAVE
    try:
        while any(map(_is_running, working)) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        for process in launchers:
            with suppress(psutil.Error):
                process.kill()


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def conclude(outcomes: Sequence[Outcome]) -> None:
    """Prints the comparison, and raises unless every job came to its end."""
    workers.dismiss()
    runs = dict.fromkeys(outcome.run for outcome in outcomes if outcome.run and outcome.status == 0)
    if gone := [folder for folder in runs if not Run(folder).exists()]:
        log.warning("%d of the runs are no longer where they were made, such as %s.", len(gone), gone[0])
    if folders := list(dict.fromkeys(each.run for each in outcomes if each.run and Run(each.run).exists())):
        print(reports.as_text(comparison.compare(comparison.read_runs(folders))), flush=True)
    raise_for(outcomes)


def raise_for(outcomes: Sequence[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if outcome.status not in (0, Interrupted.exit_status)]
    for outcome in failed:
        log.error("Failed: %s\n  %s", outcome.job, outcome.message)
    if any(outcome.status == Interrupted.exit_status for outcome in outcomes):
        raise Interrupted("The sweep was interrupted. The same command goes on with it.")
    if failed:
        only_mistakes = len(failed) == len(outcomes) and all(
            each.status == UserError.exit_status for each in failed
        )
        message = f"{len(failed)} of {len(outcomes)} jobs failed."
        raise UserError(message) if only_mistakes else JobsFailed(message, outcomes)
