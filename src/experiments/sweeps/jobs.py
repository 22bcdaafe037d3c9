"""A job of a grid, a search or a study, and how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from experiments.config.schema import Config
from experiments.core.console import log
from experiments.core.errors import Interrupted, RunFailed, UserError
from experiments.runs.folder import Run
from experiments.runs.identity import Identity, Stage

MAX_JOBS = 5000  # in one grid or study


@dataclass(frozen=True)
class Job:
    overrides: Sequence[str]
    config: Config  # composed once. The worker gets this, and the overrides are only shown
    name: str = ""  # in a plan
    stage: Stage = field(default_factory=Stage)
    work: float = 1.0  # roughly in proportion to the time that it has left
    identity: Identity | None = None
    run: Run | None = None  # None while it is not known which run the job will be
    is_done: bool = False
    waits_for: str = ""  # a run without which its features cannot be prepared


@dataclass(frozen=True)
class Outcome:
    job: str  # its overrides
    status: int  # as the command would exit
    run: str | None = None
    message: str = ""


class JobsFailed(RunFailed):
    """The other jobs have run, and Python's callers still get their table."""

    def __init__(self, message: str, outcomes: Sequence[Outcome]) -> None:
        super().__init__(message)
        self.outcomes = outcomes


def refuse_too_many(jobs: int, what: str) -> None:
    if jobs > MAX_JOBS:
        raise UserError(f"{what} makes {jobs:,} jobs, which is more than the limit of {MAX_JOBS:,}.")


def raise_for(outcomes: Sequence[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if outcome.status not in (0, Interrupted.exit_status)]
    for outcome in failed:
        log.error("Failed: %s\n  %s", outcome.job, outcome.message)
    if any(outcome.status == Interrupted.exit_status for outcome in outcomes):
        raise Interrupted("The sweep was interrupted. The same command goes on with it.")
    if failed:
        only_mistakes = all(outcome.status == UserError.exit_status for outcome in outcomes)
        message = f"{len(failed)} of {len(outcomes)} jobs failed."
        raise UserError(message) if only_mistakes else JobsFailed(message, outcomes)
